// Command hyperccm is a Kubernetes cloud-controller-manager for clusters whose
// Nodes are virtual machines.
package main

import (
	"github.com/hyperccm/hyperccm/app"
	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/drivers/azure"
	"github.com/hyperccm/hyperccm/drivers/harvester"
	"github.com/hyperccm/hyperccm/drivers/kubevirt"
	"github.com/hyperccm/hyperccm/drivers/libvirt"
	"github.com/hyperccm/hyperccm/drivers/proxmox"
)

var drivers = app.Drivers{
	config.KubeVirt:  {Open: kubevirt.Open},
	config.Harvester: {Open: harvester.Open},
	config.Azure:     {Open: azure.Open},
	config.Proxmox:   {Open: proxmox.Open, Lease: "cloud-controller-manager-proxmox"},
	libvirt.Name:     {Open: libvirt.Open},
}

func main() { app.Main(drivers) }
