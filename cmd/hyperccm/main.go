// Command hyperccm is a Kubernetes cloud-controller-manager for clusters whose
// Nodes are virtual machines.
package main

import (
	"github.com/hyperccm/hyperccm/app"
	"github.com/hyperccm/hyperccm/drivers/azure"
	"github.com/hyperccm/hyperccm/drivers/harvester"
	"github.com/hyperccm/hyperccm/drivers/kubevirt"
	"github.com/hyperccm/hyperccm/drivers/libvirt"
	"github.com/hyperccm/hyperccm/drivers/proxmox"
	"github.com/hyperccm/hyperccm/drivers/vsphere"
)

var drivers = app.Drivers{
	kubevirt.Name:  {Open: kubevirt.Open, Dialect: kubevirt.Dialect},
	harvester.Name: {Open: harvester.Open, Dialect: harvester.Dialect},
	azure.Name:     {Open: azure.Open, Dialect: azure.Dialect},
	proxmox.Name:   {Open: proxmox.Open, Dialect: proxmox.Dialect, Lease: "cloud-controller-manager-proxmox"},
	libvirt.Name:   {Open: libvirt.Open},
	vsphere.Name:   {Open: vsphere.Open, Dialect: vsphere.Dialect},
}

func main() { app.Main(drivers) }
