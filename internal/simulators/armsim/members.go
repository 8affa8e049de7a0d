package armsim

import (
	"cmp"
	"slices"
	"strings"
)

const poolsField = "loadBalancerBackendAddressPools"

// member is an IP configuration or an address in a pool.
type member struct {
	IP
	id, version string
}

func poolsOf(configuration object) []string {
	return linkedIDs(configuration, "properties", poolsField)
}

func (c *Cloud) members(pool object) []member {
	members := c.nicMembers(text(pool, "id"))
	for _, address := range children(pool, addressesField) {
		ip := text(address, "properties", "ipAddress")
		members = append(members, member{IP{Private: ip}, text(address, "id"), versionOf(ip)})
	}
	return members
}

func (c *Cloud) nicMembers(poolID string) (members []member) {
	for v := range c.vmsByPool[strings.ToLower(poolID)] {
		for at, joined := range v.pools {
			if ip, present := v.ip(at); present && hasFold(joined, poolID) {
				members = append(members, member{ip, v.configurationID(at), versionOf(ip.Private)})
			}
		}
	}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.id, b.id) })
	return members
}

// setUsing finds a scale set whose model or Uniform instances are in the pool.
func (c *Cloud) setUsing(poolID string) *scaleSet {
	using := map[*scaleSet]bool{}
	for v := range c.vmsByPool[strings.ToLower(poolID)] {
		using[v.set] = v.Kind == Uniform
	}
	isInPool := func(configuration object) bool { return hasFold(poolsOf(configuration), poolID) }
	hasMember := func(nic object) bool { return slices.ContainsFunc(children(nic, "ipConfigurations"), isInPool) }
	return find(c.sets, func(set *scaleSet) bool {
		return set.deleted.IsZero() && (using[set] || slices.ContainsFunc(modelNICs(set.written), hasMember))
	})
}

// setPools is the only way in which a VM joins or leaves pools, so that the index and the ETags follow.
func (c *Cloud) setPools(v *vm, at slot, joined []string) {
	before := v.pools[at]
	v.pools[at] = joined
	for _, id := range slices.Concat(before, joined) {
		if hasFold(before, id) && hasFold(joined, id) {
			continue
		}
		v.nicVersions[at.nic]++
		if balancer, _ := c.findPool(id); balancer != nil {
			balancer.touch()
		}
		key := strings.ToLower(id)
		if c.vmsByPool[key] == nil {
			c.vmsByPool[key] = map[*vm]bool{}
		}
		delete(c.vmsByPool[key], v)
		for _, remaining := range v.pools {
			if hasFold(remaining, id) {
				c.vmsByPool[key][v] = true
			}
		}
	}
}

func (c *Cloud) emptyPool(id string) {
	isIt := func(other string) bool { return strings.EqualFold(other, id) }
	for v := range c.vmsByPool[strings.ToLower(id)] {
		for at, joined := range v.pools {
			c.setPools(v, at, slices.DeleteFunc(slices.Clone(joined), isIt))
		}
	}
}

// checkJoins checks the pools that a NIC names, be it a VM's, an instance's or a model's.
func (c *Cloud) checkJoins(nicID string, nic object) *failure {
	balancerOfType := map[bool]string{}
	return checkEach(children(nic, "ipConfigurations"), func(configuration object) *failure {
		properties, seen := propertiesOf(configuration), map[string]bool{}
		joiner := member{
			id:      nicID + "/ipConfigurations/" + text(configuration, "name"),
			version: configurationVersion(configuration),
		}
		joiner.Public = cmp.Or(text(properties, "publicIPAddress", "id"),
			text(properties, "publicIPAddressConfiguration", "name"))
		return checkEach(poolsOf(configuration), func(linked string) *failure {
			balancer, pool := c.findPool(linked)
			id := text(pool, "id")
			switch {
			case pool == nil || c.stateInProgress(balancer.id) == "Deleting":
				return badReference(linked, joiner.id)
			case seen[id]:
				return invalid("DuplicateResourceReference", "%s references backend address pool %s more than once.",
					joiner.id, id)
			case len(children(pool, addressesField)) > 0:
				return mixedMembers(id)
			}
			seen[id] = true
			internal := isInternal(children(balancer.body, frontends)[0])
			if other := balancerOfType[internal]; other != "" && other != balancer.id {
				return twoBalancersOfOneType(nicID, other, balancer.id)
			}
			balancerOfType[internal] = balancer.id
			return c.memberCheck(balancer.body, id)(joiner)
		})
	})
}

func twoBalancersOfOneType(nicID, first, second string) *failure {
	code := "NetworkInterfaceUsesMultipleLoadBalancersOfSameType"
	if strings.Contains(nicID, "/virtualMachineScaleSets/") {
		code = "VMScaleSetCannotUseMultipleLoadBalancersOfSameType"
	}
	return invalid(code, "%s may use one public and one internal load balancer, but not both %s and %s.",
		nicID, first, second)
}

// applyJoins moves the pools out of a checked NIC and into its VM.
func (c *Cloud) applyJoins(v *vm, i int, nic object) {
	for j := range v.NICs[i].IPs {
		configuration := named(children(nic, "ipConfigurations"), configurationName(j))
		c.setPools(v, slot{i, j}, c.spellPools(poolsOf(configuration)))
		forget(propertiesOf(configuration), poolsField, "publicIPAddress")
	}
}

// spellPools spells each ID as its pool does, and leaves out pools that are gone.
func (c *Cloud) spellPools(ids []string) (spelt []string) {
	for _, id := range ids {
		if _, pool := c.findPool(id); pool != nil {
			spelt = append(spelt, text(pool, "id"))
		}
	}
	return spelt
}
