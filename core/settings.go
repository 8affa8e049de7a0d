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
	MatchBy         []Rule            `yaml:"matchBy" doc:"The optional matching rules that are on. Their order is fixed."`
	Delete          bool              `yaml:"delete" doc:"Delete a Node whose VM is proven gone."`
	ConfirmAfter    time.Duration     `yaml:"confirmAfter" doc:"Time between the two reads that prove a VM gone or stopped."`
	DeletionGrace   time.Duration     `yaml:"deletionGrace" doc:"A Node with no record is never deleted while it is younger than this."`
	FollowMigration bool              `yaml:"followMigration" doc:"Move the zone and region labels when the VM moves. Volumes pinned to the old zone then no longer fit the Node."`
	OutOfService    bool              `yaml:"outOfService" doc:"Fail a Node over once its Lease has lapsed and its VM is proven off: give it the out-of-service taint, which moves its Pods and volumes, until its VM runs again."`
	Fencing         FencePolicy       `yaml:",inline"`
	PollInterval    time.Duration     `yaml:"pollInterval" doc:"Time between lists of a platform that cannot be watched."`
	Unmanaged       []Selector        `yaml:"unmanaged" doc:"Label selectors. A Node that any of them selects loses its uninitialized taint and is otherwise left alone."`
	Adopt           bool              `yaml:"adopt" doc:"Give a Node that registered without the uninitialized taint its providerID and labels. Its addresses stay the kubelet's."`
	Annotations     map[string]string `yaml:"annotations" doc:"Annotations to set on each Node."`
	Labels          LabelPolicy       `yaml:"labels"`
	Addresses       AddressPolicy     `yaml:"addresses"`
}

// FencePolicy holds the keys of the `nodes` section that are about fencing.
type FencePolicy struct {
	On               bool          `yaml:"fence" doc:"Power off a VM whose kubelet is silent, fail its Node over, and start it again. It turns nodes.outOfService on."`
	After            time.Duration `yaml:"fenceAfter" doc:"How long a kubelet must be silent before its VM is fenced. At least 20s, and longer than a reboot takes."`
	MaxSilentPercent int           `yaml:"fenceMaxSilentPercent" doc:"Nothing is fenced while more than this share of the Nodes is silent. A single one may always be, if another reports."`
	Cooldown         time.Duration `yaml:"fenceCooldown" doc:"The least time between two fences of one Node."`
	DryRun           bool          `yaml:"fenceDryRun" doc:"With nodes.fence, only leave an Event where a VM would be fenced."`
}

// MinFenceAfter is two renewals of a kubelet's Lease.
const MinFenceAfter = 20 * time.Second

// IsWidespread reports whether so many Nodes are silent that the cause is unlikely to be in their VMs.
func (p FencePolicy) IsWidespread(silent, all int) bool {
	return silent > 0 && silent == all || silent > 1 && 100*silent > p.MaxSilentPercent*all
}

// LabelPolicy is the `nodes.labels` section of a cloud-config.
type LabelPolicy struct {
	Host bool     `yaml:"host" doc:"Keep the label hyperccm.io/host on the VM's physical host."`
	Tags []string `yaml:"tags" doc:"The VM's tags or labels to copy under tag.hyperccm.io/, by name in any case. A name may end in *."`

	// Initial is no key. It holds the labels of --node-labels, which a Node gets when it is initialised.
	Initial map[string]string
}

// Copies reports whether a tag of this name becomes a label.
func (p LabelPolicy) Copies(tag string) bool {
	return slices.ContainsFunc(p.Tags, func(name string) bool {
		start, open := strings.CutSuffix(strings.TrimSpace(name), "*")
		hasStart := len(tag) > len(start) && strings.EqualFold(tag[:len(start)], start)
		return strings.EqualFold(tag, start) || open && hasStart
	})
}

// Pick returns those of the tags that become labels; the later maps win. With no
// such setting it returns nil, which costs no memory.
func (p LabelPolicy) Pick(tags ...map[string]string) map[string]string {
	if len(p.Tags) == 0 {
		return nil
	}
	picked := map[string]string{}
	for _, some := range tags {
		for tag, value := range some {
			if p.Copies(tag) {
				picked[tag] = value
			}
		}
	}
	return picked
}

// AddressPolicy is the `nodes.addresses` section of a cloud-config.
type AddressPolicy struct {
	Network      string        `yaml:"network" doc:"The network, Multus namespace/name or guest device to take addresses from. Empty means the platform's primary one."`
	Prefer       []CIDR        `yaml:"prefer" doc:"Ranges whose addresses come first, in this order."`
	Internal     []CIDR        `yaml:"internal" doc:"If set, addresses outside these ranges are published as ExternalIP."`
	OneInternal  bool          `yaml:"oneInternal" doc:"Only the first address of each family is InternalIP; the rest are ExternalIP."`
	HideExternal []CIDR        `yaml:"hideExternal" doc:"Ranges that are not published as ExternalIP. This applies only if nodes.addresses.internal is set and the kubelet has no --node-ip."`
	IgnoreNodeIP bool          `yaml:"ignoreNodeIP" doc:"The kubelet's --node-ip does not pick the InternalIP. It is still published."`
	External     []CIDR        `yaml:"external" doc:"Ranges whose addresses are published as ExternalIP."`
	Exclude      []CIDR        `yaml:"exclude" doc:"Ranges that are never published. ::/0 turns IPv6 off."`
	Wait         time.Duration `yaml:"wait" doc:"How long a new Node waits for its VM's address and zone."`

	// The remaining fields are no keys. A driver sets them, to behave as its platform's own CCM does.

	// Avoid holds ranges that are published only where the kubelet has chosen such an address for its Node.
	Avoid []CIDR
	// Choose, if set, says which addresses are InternalIP and which ExternalIP, in place of Internal, External,
	// OneInternal and HideExternal. It gets those that the Node can have, best first. An address may be of both types.
	Choose func(own []Address) (internal, external []netip.Addr)
	// AddHostname gives a Node that has no Hostname address its name as one.
	AddHostname bool
	// HideAnnotation is a Node annotation that lists, in JSON, ExternalIPs to drop where HideExternal does not apply.
	HideAnnotation string
	// AlwaysAskGuest asks a GuestAddresser even about a Node with --node-ip, and often.
	AlwaysAskGuest bool
	// GuestPause is the average time between two repeated questions to guests, however many Nodes there are.
	GuestPause time.Duration
	// NetworkNamespace is where an Address.Attachment is looked for if Network names no namespace.
	NetworkNamespace string
}

// ServiceSettings are the keys of the `loadBalancer` section that every driver with a balancer has.
type ServiceSettings struct {
	Class     string `yaml:"class" doc:"Also serve the Services that have this loadBalancerClass."`
	ClassOnly bool   `yaml:"classOnly" doc:"Serve no Service that lacks the class."`

	FormerClusterUIDs []string `yaml:"formerClusterUIDs" doc:"For a rebuilt cluster: the kube-system UIDs of the clusters whose load balancers it takes over."`
}

// Accepts reports whether a backend serves a loadBalancerClass, where "" stands for none.
func (s ServiceSettings) Accepts(class string) bool {
	if class == "" {
		return !s.ClassOnly
	}
	return class == s.Class
}

// DefaultNodeSettings returns the settings that a driver starts from.
func DefaultNodeSettings() NodeSettings {
	return NodeSettings{
		MatchBy:       slices.Clone(optionalRules),
		Delete:        true,
		ConfirmAfter:  10 * time.Second,
		DeletionGrace: 2 * time.Minute,
		PollInterval:  30 * time.Second,
		Fencing:       FencePolicy{After: 5 * time.Minute, MaxSilentPercent: 34, Cooldown: time.Hour},
		Labels:        LabelPolicy{Host: true},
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

// Within reports whether one of the ranges has the address.
func Within(ranges []CIDR, ip netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(cidr CIDR) bool { return cidr.Contains(ip) })
}
