package armsim

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
)

func computeETag(version int) string { return `"` + strconv.Itoa(version+1) + `"` }

func modelNICs(set object) []object {
	return objects(set, "properties", "virtualMachineProfile", "networkProfile", "networkInterfaceConfigurations")
}

func instanceNICs(instance object) []object {
	return objects(instance, "properties", "networkProfileConfiguration", "networkInterfaceConfigurations")
}

// networkProfile describes NICs as a model or an instance does.
func (c *Cloud) networkProfile(nics []NIC, joined map[slot][]string) object {
	all := []object{}
	for i := range nics {
		configurations := c.configurations(nics, i, joined, func(_ slot, ip IP, configuration object) {
			if ip.Public != "" {
				propertiesOf(configuration)["publicIPAddressConfiguration"] = object{"name": "public"}
			}
		})
		properties := object{"primary": i == primaryNIC(nics), "ipConfigurations": configurations}
		all = append(all, object{"name": nicName(i), "properties": properties})
	}
	return object{"networkInterfaceConfigurations": all}
}

func (c *Cloud) setBody(set *scaleSet) object {
	properties := object{"provisioningState": cmp.Or(c.stateInProgress(set.id), "Succeeded")}
	profile := c.networkProfile(set.firstNICs, nil)
	if set.kind == Flex {
		properties["orchestrationMode"], profile["networkApiVersion"] = "Flexible", "2020-11-01"
	} else if !c.options.Stack { // Older API versions know only one mode, and do not name it.
		properties["orchestrationMode"] = "Uniform"
	}
	if set.written == nil {
		properties["virtualMachineProfile"] = object{"networkProfile": profile}
	}
	return overlay(set.written, object{
		"id": set.id, "name": set.name, "type": "Microsoft.Compute/virtualMachineScaleSets", "location": Location,
		"etag": computeETag(set.version), "properties": properties,
	})
}

// keepOmitted merges a PUT as Compute does: a field or property stays unless the body has it, even as null.
func keepOmitted(current, body object) object {
	merged, properties := maps.Clone(current), maps.Clone(propertiesOf(current))
	maps.Copy(merged, body)
	maps.Copy(properties, propertiesOf(body))
	merged["properties"] = properties
	return clone(merged)
}

func (c *Cloud) putSet(t target, body object) *failure {
	set := c.findSet(t.group, t.name)
	if set == nil {
		return notSimulated("create a scale set", t.id)
	}
	body = keepOmitted(c.setBody(set), body)
	failed := checkEach(modelNICs(body), func(nic object) *failure {
		return c.checkJoins(set.id+"/networkInterfaceConfigurations/"+text(nic, "name"), nic)
	})
	if failed == nil {
		set.written = body
		set.version++
	}
	return failed
}

func (c *Cloud) putInstance(t target, body object) *failure {
	v := c.findVM(t.id)
	if c.findSet(t.group, t.name) == nil {
		return refusal(http.StatusNotFound, "ParentResourceNotFound")
	}
	if v == nil || v.Provisioning == "Deleting" {
		return invalid("InvalidParameter",
			"The provided instanceId %s is not an active Virtual Machine Scale Set VM instanceId.", t.member)
	}
	current := c.vmBody(v, false)
	body = keepOmitted(current, body)
	sent := instanceNICs(body)
	failed := checkEach(instanceNICs(current), func(before object) *failure {
		id, after := v.id+"/networkInterfaces/"+text(before, "name"), named(sent, text(before, "name"))
		if after == nil {
			return notSimulated("drop a NIC", id)
		}
		return cmp.Or(checkSameConfigurations(id, after, before), c.checkJoins(id, after))
	})
	if failed == nil && len(sent) != len(v.NICs) {
		failed = notSimulated("add a NIC", v.id)
	}
	if failed != nil {
		return failed
	}
	for i := range v.NICs {
		c.applyJoins(v, i, named(sent, nicName(i)))
	}
	v.Tags = map[string]string{}
	for key := range section(body, "tags") {
		v.Tags[key] = text(body, "tags", key)
	}
	// These come from the VM alone, so that an Edit can take them away.
	forget(body, "tags", "zones")
	forget(propertiesOf(body), "instanceView", "host")
	v.written = body
	v.version++
	return nil
}

// inheritPools puts a new member in the pools of its set's model.
func (c *Cloud) inheritPools(v *vm) {
	model := modelNICs(v.set.written)
	for i, nic := range v.NICs {
		template := named(model, nicName(i))
		if i == primaryNIC(v.NICs) {
			template = primaryOf(model)
		}
		for _, configuration := range children(template, "ipConfigurations") {
			// A written model may have its own names, and then the IP version decides.
			version := configurationVersion(configuration)
			j := slices.IndexFunc(nic.IPs, func(ip IP) bool { return versionOf(ip.Private) == version })
			for k, ip := range nic.IPs {
				if configurationName(k) == configuration["name"] && versionOf(ip.Private) == version {
					j = k
				}
			}
			if joined := c.spellPools(poolsOf(configuration)); j >= 0 && joined != nil {
				c.setPools(v, slot{i, j}, joined)
			}
		}
	}
}
