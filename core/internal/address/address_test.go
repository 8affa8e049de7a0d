package address

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/hyperccm/hyperccm/core"
)

// offer reads "ip/length@device", where only the ip is needed. The device eth1 is not primary,
// tun0 and br0 have MACs of their own, nat is masqueraded, and public is a public address.
func offer(text string) []core.Address {
	var offered []core.Address
	for field := range strings.FieldsSeq(text) {
		ip, device, _ := strings.Cut(field, "@")
		ip, bits, _ := strings.Cut(ip, "/")
		length, _ := strconv.Atoi(bits)
		offered = append(offered, core.Address{
			IP: netip.MustParseAddr(ip), PrefixLength: length, Device: device, Primary: device != "eth1",
			ForeignMAC: device == "tun0" || device == "br0", Masqueraded: device == "nat", Public: device == "public",
		})
	}
	return offered
}

// addresses reads "ip", "ext:ip" and "host:name".
func addresses(text string) []v1.NodeAddress {
	var list []v1.NodeAddress
	for field := range strings.FieldsSeq(text) {
		address := v1.NodeAddress{Type: v1.NodeInternalIP, Address: field}
		if ip, ok := strings.CutPrefix(field, "ext:"); ok {
			address = v1.NodeAddress{Type: v1.NodeExternalIP, Address: ip}
		} else if name, ok := strings.CutPrefix(field, "host:"); ok {
			address = v1.NodeAddress{Type: v1.NodeHostName, Address: name}
		}
		list = append(list, address)
	}
	return list
}

func ranges(texts ...string) (cidrs []core.CIDR) {
	for _, text := range texts {
		cidrs = append(cidrs, core.CIDR{Prefix: netip.MustParsePrefix(text)})
	}
	return cidrs
}

// harvester hides 10.0.0.9 by annotation, and 10.0.0.0/29 by range.
func harvester(internal []core.CIDR) core.AddressPolicy {
	return core.AddressPolicy{
		OneInternal: true, Internal: internal, HideExternal: ranges("10.0.0.0/29"), HideAnnotation: "hide",
	}
}

// useOf has kube-vip announce 10.0.0.200 and fd00::200, and Services name the addresses that end in 100 and 101.
func useOf(ip netip.Addr) ServiceUse {
	switch text := ip.String(); {
	case text == "10.0.0.200" || text == "fd00::200":
		return AnnouncedByGuest
	case strings.HasSuffix(text, ".100") || strings.HasSuffix(text, ".101"):
		return NamedByService
	}
	return NoService
}

func TestPick(t *testing.T) {
	for name, c := range map[string]struct {
		policy                           core.AddressPolicy
		offered, current, provided, want string
	}{
		"as offered": {
			offered: "10.0.0.2 10.0.0.1 fd00::1",
			current: "host:a",
			want:    "10.0.0.2 10.0.0.1 fd00::1 host:a",
		},
		"unusable": {
			offered: "127.0.0.1 ::1 fe80::1%eth0 169.254.1.1 224.0.0.1 0.0.0.0 255.255.255.255 10.0.0.1",
			want:    "10.0.0.1",
		},
		"repeated": {offered: "10.0.0.1 ::ffff:10.0.0.1", want: "10.0.0.1"},
		"CNI devices": {
			offered: "10.244.0.1@cni0 10.244.0.2@cilium_host 10.96.0.1@kube-ipvs0 10.0.0.1@br-ex",
			want:    "10.0.0.1",
		},
		"Service address": {offered: "10.0.0.200 10.0.0.1", current: "10.0.0.1 10.0.0.200", want: "10.0.0.1"},
		"Service on the Node's own": {
			offered: "fd00::1 10.0.0.200",
			current: "10.0.0.200 fd00::1",
			want:    "10.0.0.200 fd00::1",
		},
		"other network": {offered: "10.1.0.1@eth1 10.0.0.1@eth0", want: "10.0.0.1"},
		"named network": {
			policy:  core.AddressPolicy{Network: "eth1"},
			offered: "10.1.0.1@eth1 10.0.0.1@eth0",
			want:    "10.1.0.1",
		},
		"empty keeps": {
			offered: "fe80::1",
			current: "10.0.0.1 ext:1.2.3.4 host:a",
			want:    "10.0.0.1 ext:1.2.3.4 host:a",
		},
		"first stays first": {
			offered: "fd00::1 fd00::2 10.0.0.1 10.0.0.2",
			current: "10.0.0.2 fd00::2",
			want:    "10.0.0.2 fd00::2 fd00::1 10.0.0.1",
		},
		"first family stays first": {
			offered: "fd00::1 10.0.0.9",
			current: "10.0.0.1 fd00::1",
			want:    "10.0.0.9 fd00::1",
		},
		"prefer overrides the present": {
			policy:  core.AddressPolicy{Prefer: ranges("fd00::/8")},
			offered: "10.0.0.1 fd00::1",
			current: "10.0.0.1",
			want:    "fd00::1 10.0.0.1",
		},
		"ascending where preferred": {
			policy:  core.AddressPolicy{Prefer: ranges("10.0.0.0/8")},
			offered: "1.2.3.9 1.2.3.4 10.0.0.2 10.0.0.1",
			want:    "10.0.0.1 10.0.0.2 1.2.3.9 1.2.3.4",
		},
		"provided is internal": {
			policy:   core.AddressPolicy{External: ranges("1.0.0.0/8")},
			offered:  "1.2.3.4 1.2.3.5",
			provided: "1.2.3.4",
			want:     "1.2.3.4 ext:1.2.3.5",
		},
		"one internal": {
			policy:  harvester(nil),
			offered: "10.0.0.1 10.0.0.2 10.0.0.9 fd00::1",
			want:    "10.0.0.1 fd00::1 ext:10.0.0.2",
		},
		"one internal, stable": {
			policy:  harvester(nil),
			offered: "10.0.0.1 10.0.0.2",
			current: "10.0.0.2 ext:10.0.0.1",
			want:    "10.0.0.2 ext:10.0.0.1",
		},
		"one internal, provided": {
			policy:   harvester(ranges("10.0.0.1/32")),
			offered:  "10.0.0.1 10.0.0.2 10.0.0.9 fd00::1",
			provided: "10.0.0.2",
			want:     "10.0.0.2 ext:10.0.0.1 ext:fd00::1",
		},
		"internal ranges": {
			policy:  harvester(ranges("10.0.0.2/31")),
			offered: "10.0.0.1 10.0.0.2 10.0.0.3 10.0.0.9 fd00::1",
			want:    "10.0.0.2 ext:10.0.0.9 ext:fd00::1",
		},
		"provided is ignored": {
			policy:   core.AddressPolicy{OneInternal: true, IgnoreNodeIP: true},
			offered:  "10.0.0.1 10.0.0.2",
			provided: "10.0.0.2",
			want:     "ext:10.0.0.2 10.0.0.1",
		},
		"exclude": {policy: core.AddressPolicy{Exclude: ranges("::/0")}, offered: "fd00::1 10.0.0.1", want: "10.0.0.1"},
		"external": {
			policy:  core.AddressPolicy{External: ranges("1.0.0.0/8")},
			offered: "1.2.3.4 10.0.0.1",
			want:    "10.0.0.1 ext:1.2.3.4",
		},
		"provided displaces": {
			offered:  "10.0.0.1 10.0.0.2",
			provided: "10.0.0.2",
			current:  "host:a",
			want:     "10.0.0.2 host:a",
		},
		"provided though unseen":    {provided: "10.0.0.7,fd00::7", want: "10.0.0.7 fd00::7"},
		"provided though a Service": {offered: "10.0.0.200", provided: "10.0.0.200", want: "10.0.0.200"},

		"no host has these": {offered: "0.1.2.3 ::2 100::1 64:ff9b::1 240.0.0.1", want: "240.0.0.1"},
		"a VIP": {
			offered: "10.0.0.10/32@eth0 10.0.0.11/24@eth0",
			current: "10.0.0.10 10.0.0.11",
			want:    "10.0.0.11",
		},
		"a lone /32": {
			offered: "1.2.3.4/32@eth0 fd00::1/64@eth0 10.0.0.11/24@eth2",
			want:    "1.2.3.4 fd00::1 10.0.0.11",
		},
		"a /128 from DHCPv6": {offered: "fd00::1/64 fd00::2/128", want: "fd00::1 fd00::2"},
		"an external /32": {
			policy:  core.AddressPolicy{External: ranges("1.0.0.0/8")},
			offered: "1.2.3.4/32 10.0.0.11/24",
			want:    "10.0.0.11 ext:1.2.3.4",
		},

		"no NIC of the VM": {offered: "100.64.0.1@tun0 10.0.0.1@bond0", want: "10.0.0.1"},
		"no NIC, but named": {
			policy:  core.AddressPolicy{Network: "tun0"},
			offered: "100.64.0.1@tun0 10.0.0.1@eth0",
			want:    "100.64.0.1",
		},
		"no NIC, but preferred": {
			policy:  core.AddressPolicy{Prefer: ranges("100.64.0.0/10")},
			offered: "10.0.0.1@eth0 100.64.0.1@tun0",
			want:    "100.64.0.1 10.0.0.1",
		},
		"no NIC, and the NIC hidden": {
			policy:  core.AddressPolicy{Exclude: ranges("10.0.0.0/8")},
			offered: "10.0.0.1@eth0 100.64.0.1@tun0",
		},
		"a bridge with its own MAC": {offered: "fe80::1@eth0 10.0.0.1@br0 10.244.0.1@cni0", want: "10.0.0.1"},

		"masqueraded": {offered: "10.0.2.2@nat", current: "10.244.1.120", want: "10.244.1.120"},
		"masqueraded in one family": {
			offered: "10.0.2.2@nat fd00::2",
			current: "10.244.1.120 fd00::1",
			want:    "10.244.1.120 fd00::2",
		},
		"masqueraded beside a good": {
			offered: "10.0.2.2@nat 10.244.1.121",
			current: "10.244.1.120",
			want:    "10.244.1.121",
		},
		"masqueraded and published": {offered: "10.0.2.2@nat", current: "10.0.2.2"},

		"a Service's, beside the own": {offered: "10.0.0.100 10.0.0.1", want: "10.0.0.1"},
		"own, on a Node that is new": {
			offered: "10.0.0.100@eth0 1.2.3.100@eth2 1.2.3.101@public",
			want:    "10.0.0.100 1.2.3.100 ext:1.2.3.101",
		},
		"own, and a Service's": {offered: "10.0.0.100 10.0.0.101", want: "10.0.0.100"},
		"own, and named by a Service": {
			policy:  harvester(nil),
			offered: "10.0.0.1 10.0.0.100",
			current: "10.0.0.1 ext:10.0.0.100",
			want:    "10.0.0.1 ext:10.0.0.100",
		},
		"own, and lately another's":     {offered: "10.0.0.100", current: "10.0.0.1", want: "10.0.0.100"},
		"own, and given to kube-vip":    {offered: "10.0.0.200", want: "10.0.0.200"},
		"announced while own is absent": {offered: "10.0.0.200", current: "10.0.0.1", want: "10.0.0.1"},
	} {
		t.Run(name, func(t *testing.T) {
			node := &v1.Node{Status: v1.NodeStatus{Addresses: addresses(c.current)}}
			node.Annotations = map[string]string{"hide": `["10.0.0.9"]`}
			if c.provided != "" {
				node.Annotations["alpha.kubernetes.io/provided-node-ip"] = c.provided
			}
			got, err := Pick(c.policy, offer(c.offered), node, useOf)
			require.NoError(t, err)
			assert.Equal(t, addresses(c.want), append([]v1.NodeAddress(nil), got...))
		})
	}
}

func TestKubeVIPsAnnotationTakesNoFamilyFromANode(t *testing.T) {
	for name, c := range map[string]struct{ offered, current, want string }{
		"new, and dual-stack":       {"10.0.0.200 fd00::1", "", "10.0.0.200 fd00::1"},
		"new, with IPv6 named":      {"10.0.0.1 fd00::200", "", "10.0.0.1 fd00::200"},
		"new, with both named":      {"10.0.0.200/32 fd00::200/128", "", "10.0.0.200 fd00::200"},
		"new, with a public one":    {"10.0.0.200 1.2.3.4@public", "", "10.0.0.200 ext:1.2.3.4"},
		"new, with a second device": {"10.0.0.200@eth0 10.1.0.1@eth2", "", "10.0.0.200 10.1.0.1"},
		"new, beside a named one":   {"10.0.0.200 10.0.0.100", "", "10.0.0.100"},
		"new, beside its own":       {"10.0.0.200 10.0.0.1 fd00::200 fd00::1", "", "10.0.0.1 fd00::1"},

		"IPv4 comes late":         {"10.0.0.200 fd00::1", "fd00::1", "fd00::1 10.0.0.200"},
		"IPv4 with a subnet":      {"10.0.0.200/24 fd00::1/64", "fd00::1", "fd00::1 10.0.0.200"},
		"IPv6 with a subnet":      {"10.0.0.1/24 fd00::200/64", "10.0.0.1", "10.0.0.1 fd00::200"},
		"after the public one":    {"10.0.0.200 1.2.3.4@public", "ext:1.2.3.4", "10.0.0.200 ext:1.2.3.4"},
		"late, beside its own":    {"10.0.0.200 10.0.0.1 fd00::1", "fd00::1", "fd00::1 10.0.0.1"},
		"a VIP on an IPv6 guest":  {"10.0.0.200/32 fd00::1/64", "fd00::1", "fd00::1"},
		"a VIP on an IPv4 guest":  {"10.0.0.1 fd00::200", "10.0.0.1", "10.0.0.1"},
		"a VIP on a bare device":  {"10.0.0.1@eth0 10.0.0.200@eth2", "10.0.0.1", "10.0.0.1"},
		"its own lapses":          {"10.0.0.200 fd00::1", "10.0.0.1 fd00::1", "10.0.0.1 fd00::1"},
		"its own goes, with none": {"fd00::1", "10.0.0.1 fd00::1", "fd00::1"},
	} {
		t.Run(name, func(t *testing.T) {
			node := &v1.Node{Status: v1.NodeStatus{Addresses: addresses(c.current)}}
			for range 2 {
				var err error
				node.Status.Addresses, err = Pick(core.AddressPolicy{}, offer(c.offered), node, useOf)
				require.NoError(t, err)
				assert.Equal(t, addresses(c.want), node.Status.Addresses)
			}
		})
	}
}

func TestTrafficGoesOnlyToReportedAddresses(t *testing.T) {
	for _, c := range []struct{ offered, current, want string }{
		{"10.0.0.200 0.1.2.3 10.0.0.2 10.0.0.1", "10.0.0.1", "10.0.0.1 10.0.0.2"},
		{"10.0.2.2@nat", "10.244.1.120", "10.244.1.120"},
		{"", "10.0.0.1", ""},
		{"10.0.0.200 fd00::1", "10.0.0.1 fd00::1", "fd00::1"},
		{"10.0.0.200 fd00::1", "fd00::1", "fd00::1 10.0.0.200"},
	} {
		node := &v1.Node{Status: v1.NodeStatus{Addresses: addresses(c.current)}}
		assert.Equal(t, IPs(addresses(c.want)), ForTraffic(core.AddressPolicy{}, offer(c.offered), node, useOf), c)
	}
}

func TestSameIgnoresOnlyTheOrderOfTypes(t *testing.T) {
	assert.True(t, Same(addresses("host:a 10.0.0.1 10.0.0.2"), addresses("10.0.0.1 10.0.0.2 host:a")))
	assert.False(t, Same(addresses("10.0.0.1 10.0.0.2"), addresses("10.0.0.2 10.0.0.1")))
	assert.False(t, Same(addresses("10.0.0.1"), addresses("ext:10.0.0.1")))
}

// A second write would follow each write for ever if this did not hold.
func TestPickSettlesAtOnceInAnyOrder(t *testing.T) {
	pool := strings.Fields("10.0.0.1 10.0.0.2 10.0.0.100 10.0.0.200 1.2.3.4 fd00::1 fd00::2 fd00::200 fe80::1")
	some := rapid.SliceOfDistinct(rapid.SampledFrom(pool), rapid.ID)
	someRanges := rapid.SliceOfN(rapid.SampledFrom(ranges("10.0.0.2/32", "1.0.0.0/8", "fd00::/8")), 0, 2)
	rapid.Check(t, func(t *rapid.T) {
		policy := core.AddressPolicy{
			Prefer:      someRanges.Draw(t, "prefer"),
			External:    someRanges.Draw(t, "external"),
			Exclude:     someRanges.Draw(t, "exclude"),
			Internal:    someRanges.Draw(t, "internal"),
			OneInternal: rapid.Bool().Draw(t, "oneInternal"),
		}
		offered := offer(strings.Join(some.Draw(t, "offered"), " "))
		node := &v1.Node{Status: v1.NodeStatus{Addresses: addresses(strings.Join(some.Draw(t, "current"), " "))}}
		if rapid.Bool().Draw(t, "provided") {
			nodeIP := rapid.SampledFrom(pool).Draw(t, "nodeIP")
			node.Annotations = map[string]string{"alpha.kubernetes.io/provided-node-ip": nodeIP}
		}
		first, err := Pick(policy, offered, node, useOf)
		require.NoError(t, err)

		node.Status.Addresses = first
		slices.Reverse(offered)
		second, err := Pick(policy, offered, node, useOf)
		require.NoError(t, err)
		require.True(t, Same(first, second), "%v, then %v", first, second)
	})
}
