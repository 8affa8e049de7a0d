package armsim

import (
	"cmp"
	"path"
	"strings"
)

const size = "Standard_D4s_v5"

func (c *Cloud) vmBody(v *vm, withView bool) object {
	state := cmp.Or(c.stateInProgress(v.id), v.Provisioning)
	properties := object{"vmId": v.VMID, "provisioningState": state, "hardwareProfile": object{"vmSize": size}}
	body := object{
		"id": v.id, "name": v.Name, "location": Location, "type": "Microsoft.Compute/virtualMachines",
		"properties": properties,
	}
	if v.ComputerName != "" {
		properties["osProfile"] = object{"computerName": v.ComputerName}
	}
	if v.Zone != "" {
		body["zones"] = []string{v.Zone}
	}
	if len(v.Tags) > 0 {
		tags := object{}
		for key, value := range v.Tags {
			tags[key] = value
		}
		body["tags"] = tags
	}
	if v.HostID != "" {
		properties["host"] = reference(v.HostID)
	}
	var references []object
	for i, nic := range v.NICs {
		// One answer may spell a group in two ways.
		const groups = "/resourceGroups/"
		link := reference(strings.Replace(v.nicID(i), groups+v.Group, groups+strings.ToUpper(v.Group), 1))
		if nic.Primary {
			link["properties"] = object{"primary": true}
		}
		references = append(references, link)
		properties["networkProfile"] = object{"networkInterfaces": references}
	}
	switch v.Kind {
	case Uniform:
		body["type"] = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines"
		body["instanceId"] = path.Base(v.id)
		body["sku"] = object{"name": size}
		body["etag"] = computeETag(v.version)
		properties["networkProfileConfiguration"] = c.networkProfile(v.NICs, v.pools)
	case Flex:
		setID := groupID(v.Group) + "/providers/Microsoft.Compute/virtualMachineScaleSets/" + v.Set
		properties["virtualMachineScaleSet"] = reference(setID)
	case Standalone:
	}
	if withView {
		statuses := []object{{"code": "ProvisioningState/" + strings.ToLower(state)}, {"code": "PowerState/" + v.Power}}
		if v.Hibernated {
			statuses = append(statuses, object{"code": "HibernationState/Hibernated"})
		}
		properties["instanceView"] = object{"platformFaultDomain": v.FaultDomain, "statuses": statuses}
	}
	return overlay(v.written, body)
}
