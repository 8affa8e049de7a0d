package main

import (
	"errors"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/provider"
	"github.com/hyperccm/hyperccm/drivers/azure"
	"github.com/hyperccm/hyperccm/drivers/harvester"
	"github.com/hyperccm/hyperccm/drivers/kubevirt"
	"github.com/hyperccm/hyperccm/drivers/proxmox"
)

type driver struct {
	open func(*config.File, core.Instrument) (core.Backend, error)
	// lease is that of the platform's own CCM, where it is not the framework's.
	// Sharing it keeps the two from ever running at once.
	lease string
}

var drivers = map[string]driver{
	config.KubeVirt:  {open: kubevirt.Open},
	config.Harvester: {open: harvester.Open},
	config.Azure:     {open: azure.Open},
	config.Proxmox:   {open: proxmox.Open, lease: "cloud-controller-manager-proxmox"},
}

// platform is what a cloud-config describes.
type platform struct {
	provider string
	backend  core.Backend
	file     *config.File
	keys     config.Command
	warnings []string
}

func openPlatform(path, providerFlag string, offline bool) (platform, error) {
	if path == "" {
		return platform{}, errors.New("--cloud-config is required; give the path of the file that says where the VMs are")
	}
	file, err := config.Read(path)
	if err != nil {
		return platform{}, err
	}
	file.Offline = offline
	name, err := file.Provider(providerFlag)
	if err != nil {
		return platform{}, err
	}
	backend, err := drivers[name].open(file, provider.Instrument(name))
	return platform{provider: name, backend: backend, file: file, keys: file.Command, warnings: file.Warnings()}, err
}
