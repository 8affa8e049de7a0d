package armsim

import (
	"cmp"
	"fmt"
	"path"
	"strings"
)

// object is a JSON object. ARM leaves out whatever is not set.
type object = map[string]any

const size = "Standard_D4s_v5"

func (v *vm) body(withView bool) object {
	properties := object{"vmId": v.VMID, "provisioningState": v.Provisioning, "hardwareProfile": object{"vmSize": size}}
	body := object{"id": v.id, "name": v.Name, "location": Location, "type": "Microsoft.Compute/virtualMachines", "properties": properties}
	if v.ComputerName != "" {
		properties["osProfile"] = object{"computerName": v.ComputerName}
	}
	if v.Zone != "" {
		body["zones"] = []string{v.Zone}
	}
	var references []object
	for i, nic := range v.NICs {
		// One answer may spell a group in two ways.
		reference := object{"id": strings.Replace(v.nicID(i), "/resourceGroups/"+v.Group, "/resourceGroups/"+strings.ToUpper(v.Group), 1)}
		if nic.Primary {
			reference["properties"] = object{"primary": true}
		}
		references = append(references, reference)
		properties["networkProfile"] = object{"networkInterfaces": references}
	}
	switch v.Kind {
	case Uniform:
		body["type"], body["instanceId"], body["sku"] = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines", path.Base(v.id), object{"name": size}
	case Flex:
		properties["virtualMachineScaleSet"] = object{"id": groupID(v.Group) + "/providers/Microsoft.Compute/virtualMachineScaleSets/" + v.Set}
	case Standalone:
	}
	if withView {
		properties["instanceView"] = object{"platformFaultDomain": v.FaultDomain, "statuses": []object{
			{"code": "ProvisioningState/" + strings.ToLower(v.Provisioning)}, {"code": "PowerState/" + v.Power},
		}}
	}
	return body
}

func (s *scaleSet) body() object {
	properties := object{"provisioningState": "Succeeded"}
	if s.kind == Flex {
		properties["orchestrationMode"] = "Flexible"
	}
	return object{"id": s.id, "name": s.name, "location": Location, "properties": properties}
}

func (v *vm) nicID(i int) string {
	if v.Kind == Uniform {
		return fmt.Sprintf("%s/networkInterfaces/nic%d", v.id, i)
	}
	return fmt.Sprintf("%s/providers/Microsoft.Network/networkInterfaces/%s-nic%d", groupID(cmp.Or(v.NICs[i].Group, v.Group)), v.Name, i)
}

// networkBodies returns the VM's NICs and public IPs.
func (v *vm) networkBodies() (nics, publicIPs []object) {
	for i, nic := range v.NICs {
		var configurations []object
		for j, ip := range nic.IPs {
			properties := object{"privateIPAddress": ip.Private, "privateIPAddressVersion": "IPv4"}
			if strings.Contains(ip.Private, ":") {
				properties["privateIPAddressVersion"] = "IPv6"
			}
			if len(nic.IPs) > 1 {
				properties["primary"] = j == 0
			}
			if ip.Public != "" {
				id := fmt.Sprintf("%s/providers/Microsoft.Network/publicIPAddresses/%s-%d-%d", groupID(cmp.Or(nic.Group, v.Group)), v.Name, i, j)
				if v.Kind == Uniform {
					id = fmt.Sprintf("%s/ipConfigurations/ip%d/publicIPAddresses/public", v.nicID(i), j)
				}
				public := object{"provisioningState": "Succeeded"}
				if ip.Public != "-" {
					public["ipAddress"] = ip.Public
				}
				properties["publicIPAddress"] = object{"id": id}
				publicIPs = append(publicIPs, object{"id": id, "name": path.Base(id), "properties": public})
			}
			// ARM keeps no order, so the primary one comes last here.
			configuration := object{"name": fmt.Sprint("ip", j), "properties": properties}
			at := max(len(configurations)-1, 0)
			configurations = append(configurations[:at:at], append([]object{configuration}, configurations[at:]...)...)
		}
		nics = append(nics, object{"id": v.nicID(i), "name": path.Base(v.nicID(i)), "properties": object{
			"ipConfigurations": configurations, "virtualMachine": object{"id": v.id},
		}})
	}
	return nics, publicIPs
}
