// Package plan says what Azure's network resources should be, given the Services,
// the Nodes and the resources as they are. Its functions call nothing, and modify
// no resource that they are given.
//
// Names and shapes are those of cloud-provider-azure, so that either can take over
// from the other. Whatever belongs to none of the Services that a function is given
// stays as it is. That is how another owner's children are kept, and also how a
// Service in trouble is: by leaving it out.
package plan

import (
	"slices"
	"strings"
)

// The types below hold only the fields that we read or set. The driver carries the other
// fields over when it writes.

// Resource is a top-level ARM resource, or a child that is written on its own.
type Resource[P any] struct {
	ID   string `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
	// ETag is empty if the resource does not exist.
	ETag       string            `json:"etag,omitempty"`
	Location   string            `json:"location,omitempty"`
	SKU        SKU               `json:"sku,omitzero"`
	Zones      []string          `json:"zones,omitempty"`
	Tags       map[string]string `json:"tags,omitempty"`
	Properties P                 `json:"properties"`
}

// The provisioning states that matter here.
const (
	Failed   = "Failed"
	Deleting = "Deleting"
)

// Exists reports whether ARM has the resource.
func (r Resource[P]) Exists() bool { return r.ETag != "" }

// SKU is a resource's tier.
type SKU struct {
	Name string `json:"name"`
}

var standard = SKU{Name: "Standard"}

// Child is an item of one of a resource's lists.
type Child[P any] struct {
	Name       string   `json:"name"`
	Zones      []string `json:"zones,omitempty"`
	Properties P        `json:"properties"`
}

// Ref points at a resource. ARM spells one ID in several cases.
type Ref struct {
	ID string `json:"id"`
}

// Is reports whether the Ref points at the ID.
func (r Ref) Is(id string) bool { return id != "" && strings.EqualFold(r.ID, id) }

// name returns the ID's last part, in lower case.
func (r Ref) name() string { return strings.ToLower(r.ID[strings.LastIndex(r.ID, "/")+1:]) }

// spelled returns other if both point at the same resource, so that a difference in case causes no write.
func (r Ref) spelled(other Ref) Ref {
	if r.Is(other.ID) {
		return other
	}
	return r
}

// LoadBalancer is the properties of a load balancer.
type LoadBalancer struct {
	Frontends     []Child[Frontend] `json:"frontendIPConfigurations,omitempty"`
	Pools         []Child[Pool]     `json:"backendAddressPools,omitempty"`
	Rules         []Child[Rule]     `json:"loadBalancingRules,omitempty"`
	Probes        []Child[Probe]    `json:"probes,omitempty"`
	OutboundRules []Child[Links]    `json:"outboundRules,omitempty"`
	NATRules      []Child[Links]    `json:"inboundNatRules,omitempty"`
	NATPools      []Child[Links]    `json:"inboundNatPools,omitempty"`
}

// Frontend is an address of a load balancer: a public IP, or one in a subnet.
type Frontend struct {
	PublicIP   Ref    `json:"publicIPAddress,omitzero"`
	Subnet     Ref    `json:"subnet,omitzero"`
	Address    string `json:"privateIPAddress,omitempty"`
	Allocation string `json:"privateIPAllocationMethod,omitempty"`
	Version    string `json:"privateIPAddressVersion,omitempty"`
}

// Pool is a backend pool. Its members are Configurations, which are edited on
// their NICs, or Addresses that have an IP.
type Pool struct {
	Configurations []Ref                `json:"backendIPConfigurations,omitempty"`
	Network        Ref                  `json:"virtualNetwork,omitzero"`
	Addresses      []Child[PoolAddress] `json:"loadBalancerBackendAddresses,omitempty"`
}

// PoolAddress is a member of a pool.
type PoolAddress struct {
	IP      string `json:"ipAddress,omitempty"`
	Network Ref    `json:"virtualNetwork,omitzero"`
}

// Links is what a rule of any kind refers to.
type Links struct {
	Frontend  Ref   `json:"frontendIPConfiguration,omitzero"`
	Frontends []Ref `json:"frontendIPConfigurations,omitempty"`
	Pool      Ref   `json:"backendAddressPool,omitzero"`
	Pools     []Ref `json:"backendAddressPools,omitempty"`
	Probe     Ref   `json:"probe,omitzero"`
}

// ids returns the IDs in lower case.
func (l Links) ids() (ids []string) {
	for _, ref := range slices.Concat([]Ref{l.Frontend, l.Pool, l.Probe}, l.Frontends, l.Pools) {
		ids = append(ids, strings.ToLower(ref.ID))
	}
	return ids
}

// Rule is a load balancing rule.
type Rule struct {
	Links
	Protocol     string `json:"protocol"`
	FrontendPort int32  `json:"frontendPort"`
	BackendPort  int32  `json:"backendPort"`
	IdleTimeout  int32  `json:"idleTimeoutInMinutes"`
	Distribution string `json:"loadDistribution"`
	FloatingIP   bool   `json:"enableFloatingIP"`
	TCPReset     bool   `json:"enableTcpReset"`
	NoSNAT       bool   `json:"disableOutboundSnat"`
}

// Probe is a health probe.
type Probe struct {
	Protocol  string `json:"protocol"`
	Port      int32  `json:"port"`
	Path      string `json:"requestPath,omitempty"`
	Interval  int32  `json:"intervalInSeconds"`
	Threshold int32  `json:"probeThreshold"`
}

// PublicIP is the properties of a public IP address.
type PublicIP struct {
	Address    string `json:"ipAddress,omitempty"`
	Allocation string `json:"publicIPAllocationMethod,omitempty"`
	Version    string `json:"publicIPAddressVersion,omitempty"`
	DNS        struct {
		Label string `json:"domainNameLabel,omitempty"`
	} `json:"dnsSettings,omitzero"`
	Prefix     Ref     `json:"publicIPPrefix,omitzero"`
	IPTags     []IPTag `json:"ipTags,omitempty"`
	State      string  `json:"provisioningState,omitempty"`
	UsedBy     Ref     `json:"ipConfiguration,omitzero"`
	NATGateway Ref     `json:"natGateway,omitzero"`
}

// IPTag asks Azure for an address of a certain kind, such as one with a routing preference.
type IPTag struct {
	Type string `json:"ipTagType"`
	Tag  string `json:"tag"`
}

// PrivateLink is the properties of a Private Link service.
type PrivateLink struct {
	State         string               `json:"provisioningState,omitempty"`
	Frontends     []Ref                `json:"loadBalancerFrontendIpConfigurations,omitempty"`
	Addresses     []Child[LinkAddress] `json:"ipConfigurations,omitempty"`
	ProxyProtocol bool                 `json:"enableProxyProtocol"`
	FQDNs         []string             `json:"fqdns,omitempty"`
	Visibility    Subscriptions        `json:"visibility"`
	AutoApproval  Subscriptions        `json:"autoApproval"`
	Connections   []Ref                `json:"privateEndpointConnections,omitempty"`
}

// LinkAddress is an address from which a Private Link service sends its consumers' traffic.
type LinkAddress struct {
	Frontend
	Primary bool `json:"primary"`
}

// Subscriptions names the consumers of a Private Link service.
type Subscriptions struct {
	IDs []string `json:"subscriptions,omitempty"`
}

// Subnet is the properties of a subnet.
type Subnet struct {
	LinkPolicies string `json:"privateLinkServiceNetworkPolicies,omitempty"`
}

// SecurityGroup is the properties of a network security group.
type SecurityGroup struct {
	Rules []Child[SecurityRule] `json:"securityRules,omitempty"`
}

// SecurityRule is a rule of a security group. Each list has a singular and a plural field, of which one is set.
type SecurityRule struct {
	Priority     int32    `json:"priority"`
	Access       string   `json:"access"`
	Direction    string   `json:"direction"`
	Protocol     string   `json:"protocol"`
	Source       string   `json:"sourceAddressPrefix,omitempty"`
	Sources      []string `json:"sourceAddressPrefixes,omitempty"`
	SourcePort   string   `json:"sourcePortRange,omitempty"`
	Destination  string   `json:"destinationAddressPrefix,omitempty"`
	Destinations []string `json:"destinationAddressPrefixes,omitempty"`
	Port         string   `json:"destinationPortRange,omitempty"`
	Ports        []string `json:"destinationPortRanges,omitempty"`
}

// RouteTable is the properties of a route table.
type RouteTable struct {
	Routes []Child[Route] `json:"routes,omitempty"`
}

// Route is one route.
type Route struct {
	Prefix  string `json:"addressPrefix"`
	HopType string `json:"nextHopType"`
	Hop     string `json:"nextHopIpAddress,omitempty"`
}

// named returns the index of a child, or -1.
func named[P any](children []Child[P], name string) int {
	return slices.IndexFunc(children, func(c Child[P]) bool { return strings.EqualFold(c.Name, name) })
}

// put replaces the properties of the child of that name, or adds the child.
func put[P any](children []Child[P], child Child[P]) []Child[P] {
	if i := named(children, child.Name); i >= 0 {
		children[i].Properties = child.Properties
		return children
	}
	return append(children, child)
}

func version(v6 bool) string {
	if v6 {
		return "IPv6"
	}
	return "IPv4"
}
