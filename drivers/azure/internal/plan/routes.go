package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
)

const (
	routeSeparator = "____"
	appliance      = "VirtualAppliance"
)

var cidrInName = strings.NewReplacer(".", "", ":", "", "/", "")

// Routes plans the route table, and says why a Node gets no route. A route is removed only if it is
// within the cluster's ranges, no Node has its range, and its name shows that it was a Node's. That
// name has routeSeparator in it, or is in former.
func (c Config) Routes(
	present Resource[RouteTable], cluster []netip.Prefix, members []core.Member, former sets.Set[string],
) (Resource[RouteTable], map[string]error) {
	claimed := sets.New[netip.Prefix]()
	for _, member := range members {
		claimed.Insert(member.PodCIDRs...)
	}
	isOurs := func(route Child[Route], cidr netip.Prefix) bool {
		isNamedForNode := strings.Contains(route.Name, routeSeparator) || former.Has(route.Name)
		holdsIt := func(whole netip.Prefix) bool { return whole.Overlaps(cidr) && whole.Bits() <= cidr.Bits() }
		return route.Properties.HopType == appliance && isNamedForNode && slices.ContainsFunc(cluster, holdsIt)
	}
	var routes []Child[Route]
	byCIDR := map[netip.Prefix]int{}
	for _, route := range present.Properties.Routes {
		if cidr, _ := netip.ParsePrefix(route.Properties.Prefix); claimed.Has(cidr) || !isOurs(route, cidr) {
			byCIDR[cidr] = len(routes)
			routes = append(routes, route)
		}
	}

	failures, isNeeded := map[string]error{}, false
	for _, member := range members {
		for _, cidr := range member.PodCIDRs {
			hop := member.IP(cidr.Addr().Is6())
			suffix := routeSeparator + cidrInName.Replace(cidr.String())
			route := Child[Route]{
				Name:       truncate(member.Name, 80-len(suffix)) + suffix,
				Properties: Route{Prefix: cidr.String(), HopType: appliance, Hop: hop.String()},
			}
			switch i, exists := byCIDR[cidr]; {
			case member.VM == nil:
				continue
			case !hop.IsValid():
				failures[member.Name] = fmt.Errorf("it has no %s InternalIP to route %s to; give its NIC one",
					version(cidr.Addr().Is6()), cidr)
			case !exists:
				routes = append(routes, route)
			case routes[i].Properties == route.Properties:
			case !isOurs(routes[i], cidr):
				failures[member.Name] = fmt.Errorf("the route %q, which is not ours, has the range %s; remove it",
					routes[i].Name, cidr)
			case routes[i].Name == member.Name:
				routes[i].Properties.Hop = hop.String()
			default:
				routes[i] = route
			}
			isNeeded = true
		}
	}

	table := present
	table.Properties.Routes = routes
	if isNeeded {
		// A table in another group is likely to be shared, and cloud-provider-azure does not tag it either.
		if GroupOf(table.ID) == strings.ToLower(c.Group) {
			table.Tags = c.taggedIfConfigured(table.Tags)
		}
		if !table.Exists() {
			table.Location = c.Location
		}
	}
	return table, failures
}

// Routed reports whether a table routes each of a Node's pod CIDRs to it.
func Routed(table RouteTable, member core.Member) bool {
	return !slices.ContainsFunc(member.PodCIDRs, func(cidr netip.Prefix) bool {
		wanted := Route{Prefix: cidr.String(), HopType: appliance, Hop: member.IP(cidr.Addr().Is6()).String()}
		return !slices.ContainsFunc(table.Routes, func(route Child[Route]) bool { return route.Properties == wanted })
	})
}
