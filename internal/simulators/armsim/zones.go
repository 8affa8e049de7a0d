package armsim

import "slices"

func (c *Cloud) zones() []string {
	if c.options.Zoneless {
		return []string{}
	}
	return []string{"1", "2", "3"}
}

func (c *Cloud) providerBody() object {
	mappings := []object{{"location": "West Europe", "zones": c.zones()}}
	return object{
		"id":            "/subscriptions/" + Subscription + "/providers/Microsoft.Compute",
		"namespace":     "Microsoft.Compute",
		"resourceTypes": []object{{"resourceType": "virtualMachines", "zoneMappings": mappings}},
	}
}

// checkZones checks a public IP or a frontend. Old is nil for a new one.
func (c *Cloud) checkZones(body, old object) *failure {
	sorted := func(o object) []string { return slices.Sorted(slices.Values(texts(o, "zones"))) }
	id, zones := text(body, "id"), sorted(body)
	switch {
	case old != nil && !slices.Equal(zones, sorted(old)):
		return invalid("ResourceAvailabilityZonesCannotBeModified", "Resource %s has zones %v, and the request has %v.",
			id, sorted(old), zones)
	case len(zones) > 0 && c.options.Zoneless:
		return invalid("LocationNotSupportAvailabilityZones", "Resource %s cannot have zones in %s.", id, Location)
	case slices.ContainsFunc(zones, func(zone string) bool { return !slices.Contains(c.zones(), zone) }):
		return invalid("InvalidAvailabilityZone", "Resource %s has zones %v, of which some do not exist.", id, zones)
	}
	return nil
}
