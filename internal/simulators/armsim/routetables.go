package armsim

import "net/netip"

func (*Cloud) acceptRouteTable(body, _ object) *failure {
	fillIn(propertiesOf(body), object{"disableBgpRoutePropagation": false})
	delete(propertiesOf(body), "subnets")
	if failed := checkCount("RouteCountLimitReached", body, "routes", 400); failed != nil {
		return failed
	}
	routeTo := map[netip.Prefix]string{}
	return checkEach(children(body, "routes"), func(route object) *failure {
		id, properties := text(route, "id"), propertiesOf(route)
		hopTypes := []string{"VirtualAppliance", "VirtualNetworkGateway", "VnetLocal", "Internet", "None"}
		if failed := checkChoice(id, properties, "nextHopType", hopTypes...); failed != nil {
			return failed
		}
		destination, hop := text(properties, "addressPrefix"), text(properties, "nextHopIpAddress")
		prefix, isCIDR := parseCIDR(destination)
		_, badHop := netip.ParseAddr(hop)
		switch toAppliance := properties["nextHopType"] == "VirtualAppliance"; {
		case !isCIDR && !serviceTag.MatchString(destination):
			return invalid("InvalidAddressPrefixFormat", "Address prefix %s of resource %s is not formatted correctly.",
				destination, id)
		case isCIDR && routeTo[prefix] != "":
			return invalid("RouteConflict",
				"Route %s conflicts with route %s. Two routes cannot have the same address prefix.",
				id, routeTo[prefix])
		case toAppliance && badHop != nil:
			return invalid("InvalidNextHopIpAddress", "Route %s needs a valid next hop address, and has %q.", id, hop)
		case !toAppliance && hop != "":
			return invalid("NextHopIpAddressNotAllowed",
				"Route %s may have a next hop address only with the type VirtualAppliance.", id)
		case toAppliance && isCIDR && versionOf(hop) != versionOf(destination):
			return mixedFamilies(id)
		}
		routeTo[prefix] = id
		return nil
	})
}
