package armsim

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// slot is the place of an IP configuration in a VM.
type slot struct{ nic, ip int }

// ip returns an IP configuration, or false if an Edit has taken it away.
func (v *vm) ip(at slot) (IP, bool) {
	if at.nic >= len(v.NICs) || at.ip >= len(v.NICs[at.nic].IPs) {
		return IP{}, false
	}
	return v.NICs[at.nic].IPs[at.ip], true
}

func primaryNIC(nics []NIC) int {
	return max(slices.IndexFunc(nics, func(nic NIC) bool { return nic.Primary }), 0)
}

func nicName(i int) string { return fmt.Sprint("nic", i) }

func configurationName(j int) string { return fmt.Sprint("ip", j) }

func (v *vm) nicID(i int) string {
	if v.Kind == Uniform {
		return v.id + "/networkInterfaces/" + nicName(i)
	}
	return NetworkID(cmp.Or(v.NICs[i].Group, v.Group), "networkInterfaces", v.Name+"-"+nicName(i))
}

func (v *vm) configurationID(at slot) string {
	return v.nicID(at.nic) + "/ipConfigurations/" + configurationName(at.ip)
}

func (v *vm) publicIPID(at slot) string {
	if v.Kind == Uniform {
		return v.configurationID(at) + "/publicIPAddresses/public"
	}
	name := fmt.Sprintf("%s-%d-%d", v.Name, at.nic, at.ip)
	return NetworkID(cmp.Or(v.NICs[at.nic].Group, v.Group), "publicIPAddresses", name)
}

func (c *Cloud) findNIC(id string) (*vm, int) {
	if v := c.vmByPart[strings.ToLower(id)]; v != nil && v.deleted.IsZero() {
		for i := range v.NICs {
			if strings.EqualFold(v.nicID(i), id) {
				return v, i
			}
		}
	}
	return nil, 0
}

// findOwnPublicIP finds a public IP that came with a VM.
func (c *Cloud) findOwnPublicIP(id string) (*vm, slot) {
	if v := c.vmByPart[strings.ToLower(id)]; v != nil && v.deleted.IsZero() {
		for i, nic := range v.NICs {
			for j, ip := range nic.IPs {
				if ip.Public != "" && strings.EqualFold(v.publicIPID(slot{i, j}), id) {
					return v, slot{i, j}
				}
			}
		}
	}
	return nil, slot{}
}

func (v *vm) publicIPBody(at slot) object {
	id := v.publicIPID(at)
	properties := object{"provisioningState": "Succeeded", "ipConfiguration": reference(v.configurationID(at))}
	if ip, _ := v.ip(at); ip.Public != "-" {
		properties["ipAddress"] = ip.Public
	}
	return object{"id": id, "name": path.Base(id), "properties": properties}
}

// configurations builds what a NIC and a network profile have in common, and lets each add the rest.
func (c *Cloud) configurations(nics []NIC, i int, joined map[slot][]string, add func(slot, IP, object)) (all []object) {
	for j, ip := range nics[i].IPs {
		properties := object{"privateIPAddressVersion": versionOf(ip.Private)}
		if len(nics[i].IPs) > 1 {
			properties["primary"] = j == 0
		}
		if home := c.subnetHolding(nics[i].IPs[0].Private); home != "" {
			properties["subnet"] = reference(home)
		}
		if ids := joined[slot{i, j}]; len(ids) > 0 {
			properties[poolsField] = references(ids)
		}
		configuration := object{"name": configurationName(j), "properties": properties}
		add(slot{i, j}, ip, configuration)
		all = append(all, configuration)
	}
	if len(all) == 0 {
		return nil
	}
	// ARM keeps no order, so the primary one comes last here.
	return append(all[1:], all[0])
}

func (c *Cloud) nicBody(v *vm, i int) object {
	id := v.nicID(i)
	configurations := c.configurations(v.NICs, i, v.pools, func(at slot, ip IP, configuration object) {
		configuration["id"], propertiesOf(configuration)["privateIPAddress"] = v.configurationID(at), ip.Private
		if ip.Public != "" {
			propertiesOf(configuration)["publicIPAddress"] = reference(v.publicIPID(at))
		}
	})
	body := overlay(v.writtenNICs[i], object{
		"id": id, "name": path.Base(id), "location": Location,
		"properties": object{"ipConfigurations": configurations, "virtualMachine": reference(v.id)},
	})
	etag := uuid.NewSHA1(uuid.Nil, fmt.Append(nil, id, v.created, v.nicVersions[i], v.NICs[i]))
	state := cmp.Or(c.stateInProgress(id), "Succeeded")
	stamp(body, "Microsoft.Network/networkInterfaces", `W/"`+etag.String()+`"`, state)
	return body
}

func (c *Cloud) putNIC(t target, body object) *failure {
	v, i := c.findNIC(t.id)
	if v == nil {
		return notSimulated("create a NIC", t.id)
	}
	failed := cmp.Or(checkSameConfigurations(t.id, body, c.nicBody(v, i)), c.checkJoins(v.nicID(i), body))
	if failed != nil {
		return failed
	}
	c.applyJoins(v, i, body)
	v.writtenNICs[i] = body
	v.nicVersions[i]++
	return nil
}

func configurationVersion(configuration object) string {
	if strings.EqualFold(text(configuration, "properties", "privateIPAddressVersion"), ipv6) {
		return ipv6
	}
	return ipv4
}

// checkSameConfigurations refuses a write that would cost a VM an address, or change one.
func checkSameConfigurations(id string, nic, current object) *failure {
	sent, existing := children(nic, "ipConfigurations"), children(current, "ipConfigurations")
	if len(sent) != len(existing) {
		return notSimulated("add or drop an IP configuration", id)
	}
	return checkEach(existing, func(before object) *failure {
		after := named(sent, text(before, "name"))
		has := func(o object, key string) bool { return field(o, "properties", key) != nil }
		differs := func(keys ...string) bool {
			keys = append([]string{"properties"}, keys...)
			return !strings.EqualFold(fmt.Sprint(field(before, keys...)), fmt.Sprint(field(after, keys...)))
		}
		if after == nil || configurationVersion(after) != configurationVersion(before) ||
			differs("publicIPAddress", "id") || differs("publicIPAddressConfiguration", "name") ||
			has(before, "subnet") && differs("subnet", "id") ||
			has(after, "privateIPAddress") && differs("privateIPAddress") ||
			len(existing) > 1 && isPrimary(before) != isPrimary(after) {
			return notSimulated("change an IP configuration beyond its pools",
				id+"/ipConfigurations/"+text(before, "name"))
		}
		return nil
	})
}

func isPrimary(o object) bool { return field(o, "properties", "primary") == true }

// primaryOf picks among NICs or IP configurations, of which a lone one need not be marked.
func primaryOf(items []object) object {
	for _, item := range items {
		if isPrimary(item) || len(items) == 1 {
			return item
		}
	}
	return nil
}
