package plan

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
)

func withPodCIDR(cidr string) func(*core.Member) {
	return func(m *core.Member) { m.PodCIDRs = append(m.PodCIDRs, netip.MustParsePrefix(cidr)) }
}

func TestRoutes(t *testing.T) {
	const (
		first = "10.42.1.0/24"
		usual = "node-1____10421024 " + first + " 10.0.0.1"
	)
	one := []core.Member{node(1, withPodCIDR(first))}
	for name, c := range map[string]struct {
		members []core.Member
		// A route is its name, its range and its next hop.
		present, want []string
		// failure is a part of what the last Node is told.
		failure string
	}{
		"a new Node gets a route": {members: one, want: []string{usual}},
		"a route follows its Node's address": {
			members: one, present: []string{"node-1____10421024 " + first + " 10.0.0.7"}, want: []string{usual},
		},
		"a range passes to a new Node": {
			members: one, present: []string{"gone____10421024 " + first + " 10.0.0.7"}, want: []string{usual},
		},
		"a right route keeps its name": {
			members: one, present: []string{"mine " + first + " 10.0.0.1"},
			want: []string{"mine " + first + " 10.0.0.1"},
		},
		"a deleted Node's route goes":   {present: []string{usual}},
		"so does one of the older form": {present: []string{"former " + first + " 10.0.0.1"}},
		"a route of another name stays": {
			present: []string{"firewall " + first + " 10.0.0.1"}, want: []string{"firewall " + first + " 10.0.0.1"},
		},
		"another cluster's route stays": {
			present: []string{"other____10431024 10.43.1.0/24 10.0.0.9"},
			want:    []string{"other____10431024 10.43.1.0/24 10.0.0.9"},
		},
		"a Node whose VM is not seen keeps its route": {
			members: []core.Member{node(7, withPodCIDR(first), unseen)}, present: []string{usual},
			want: []string{usual},
		},
		"another owner's route is not overwritten": {
			members: one, present: []string{"firewall " + first + " 10.0.0.9"},
			want: []string{"firewall " + first + " 10.0.0.9"}, failure: `"firewall"`,
		},
		"a range needs an address of its family": {
			members: []core.Member{node(1, withPodCIDR(first), withPodCIDR("fd00::/64"))},
			want:    []string{usual}, failure: "no IPv6 InternalIP",
		},
	} {
		var present Resource[RouteTable]
		for _, text := range c.present {
			fields := strings.Fields(text)
			route := Route{Prefix: fields[1], HopType: appliance, Hop: fields[2]}
			present.Properties.Routes = append(present.Properties.Routes,
				Child[Route]{Name: fields[0], Properties: route})
		}
		cluster := []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16")}
		table, failures := Config{}.Routes(present, cluster, c.members, sets.New("former"))

		var got []string
		for _, route := range table.Properties.Routes {
			got = append(got, route.Name+" "+route.Properties.Prefix+" "+route.Properties.Hop)
		}
		assert.Equal(t, c.want, got, name)
		if c.failure == "" {
			assert.Empty(t, failures, name)
		} else {
			last := c.members[len(c.members)-1]
			assert.ErrorContains(t, failures[last.Name], c.failure, name)
			assert.False(t, Routed(table.Properties, last), name)
		}
	}
}

func TestARouteNameFitsAzuresLimit(t *testing.T) {
	member := node(1, withPodCIDR("10.42.1.0/24"))
	member.Name = strings.Repeat("n", 253)
	table, _ := Config{}.Routes(Resource[RouteTable]{}, nil, []core.Member{member}, nil)
	assert.Equal(t, strings.Repeat("n", 68)+"____10421024", table.Properties.Routes[0].Name)
}
