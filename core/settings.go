package core

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
)

// NodeSettings is the `nodes` section of a cloud-config, valid in every dialect.
type NodeSettings struct {
	// MatchBy lists the optional matching rules that are on. Their order is fixed.
	MatchBy []Rule `yaml:"matchBy"`
	// Delete allows the removal of a Node whose VM is proven gone.
	Delete bool `yaml:"delete"`
	// ConfirmAfter is the time between the two reads that prove a VM gone or stopped.
	ConfirmAfter time.Duration `yaml:"confirmAfter"`
	// DeletionGrace is the age below which a Node with no record is never deleted.
	DeletionGrace time.Duration `yaml:"deletionGrace"`
	// FollowMigration moves the zone and region labels when the VM moves.
	FollowMigration bool `yaml:"followMigration"`
	// OutOfService gives a Node that is shut down the out-of-service taint too, which evicts its Pods and frees their volumes.
	OutOfService bool `yaml:"outOfService"`
	// PollInterval is the time between lists of a platform that cannot be watched.
	PollInterval time.Duration `yaml:"pollInterval"`
	// Unmanaged selects Nodes that are no VMs of ours. Any one selector is enough.
	Unmanaged []Selector `yaml:"unmanaged"`
	// Addresses picks a Node's addresses from those of its VM.
	Addresses AddressPolicy `yaml:"addresses"`
}

// AddressPolicy is the `nodes.addresses` section of a cloud-config.
type AddressPolicy struct {
	// Network names the network or guest device to take addresses from. Empty means the platform's primary one.
	Network string `yaml:"network"`
	// Prefer puts the addresses in these ranges first, in this order.
	Prefer []CIDR `yaml:"prefer"`
	// Internal, if set, publishes every address outside these ranges as ExternalIP.
	Internal []CIDR `yaml:"internal"`
	// OneInternal publishes only the first address of each family as InternalIP, and the rest as ExternalIP.
	OneInternal bool `yaml:"oneInternal"`
	// HideExternal drops the ExternalIPs in these ranges, where `internal` and not --node-ip picks the InternalIP.
	HideExternal []CIDR `yaml:"hideExternal"`
	// IgnoreNodeIP keeps the kubelet's --node-ip from picking the InternalIP. It is still published.
	IgnoreNodeIP bool `yaml:"ignoreNodeIP"`
	// External publishes the addresses in these ranges as ExternalIP.
	External []CIDR `yaml:"external"`
	// Exclude never publishes the addresses in these ranges.
	Exclude []CIDR `yaml:"exclude"`
	// Wait is how long a new Node waits for the platform to report an address.
	Wait time.Duration `yaml:"wait"`

	// The rest is set by drivers, to do as their platform's own CCM does.

	// AddHostname gives a Node that has no Hostname address its name as one.
	AddHostname bool
	// HideAnnotation is a Node annotation that lists, in JSON, ExternalIPs to drop where HideExternal does not apply.
	HideAnnotation string
	// AlwaysAskGuest asks a GuestAddresser even about a Node with --node-ip, and often.
	AlwaysAskGuest bool
}

// DefaultNodeSettings returns the settings that a driver starts from.
func DefaultNodeSettings() NodeSettings {
	return NodeSettings{
		MatchBy:       slices.Clone(optionalRules),
		Delete:        true,
		ConfirmAfter:  10 * time.Second,
		DeletionGrace: 2 * time.Minute,
		PollInterval:  30 * time.Second,
		Addresses:     AddressPolicy{Wait: time.Minute},
	}
}

// Rule names the evidence that ties a Node to a VM.
type Rule string

// The matching rules, strongest first.
const (
	ByProviderID    Rule = "providerID"
	ByInstanceID    Rule = "instanceID"
	ByUUID          Rule = "uuid"
	ByName          Rule = "name"
	ByHostname      Rule = "hostname"
	ByGuestHostname Rule = "guestHostname"
	// BySuccession ties a Node to the VM that was restored in place of its own.
	BySuccession Rule = "successor"
)

var optionalRules = []Rule{ByUUID, ByName, ByHostname, ByGuestHostname}

// UnmarshalText accepts the rules that can be turned off, in any case.
func (r *Rule) UnmarshalText(text []byte) error {
	for _, rule := range optionalRules {
		if strings.EqualFold(string(text), string(rule)) {
			*r = rule
			return nil
		}
	}
	return fmt.Errorf("no such rule; choose from %v (providerID and instanceID are always on)", optionalRules)
}

// CIDR is an address range. A lone address is a range of one.
type CIDR struct{ netip.Prefix }

// UnmarshalText accepts a range or an address.
func (c *CIDR) UnmarshalText(text []byte) error {
	if ip, err := netip.ParseAddr(string(text)); err == nil {
		c.Prefix = netip.PrefixFrom(ip, ip.BitLen())
		return nil
	}
	prefix, err := netip.ParsePrefix(string(text))
	if err != nil {
		return errors.New("not an address range; write one such as 10.0.0.0/8 or fd00::/8")
	}
	c.Prefix = prefix.Masked()
	return nil
}

// Selector is a label selector as kubectl writes it.
type Selector struct{ labels.Selector }

// UnmarshalText refuses the empty selector, which would select every Node.
func (s *Selector) UnmarshalText(text []byte) error {
	selector, err := labels.Parse(string(text))
	if err != nil || selector.Empty() {
		return errors.New("not a label selector; write one such as example.com/metal=true")
	}
	s.Selector = selector
	return nil
}
