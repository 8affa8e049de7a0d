// Package estate puts the stand-ins of all platforms behind one interface, for the code that
// treats them alike: tests, the soak, the benchmark and the demo.
package estate

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

var (
	// Drivers names the platforms whose stand-ins need nothing but Go.
	Drivers = []string{"kubevirt", "harvester", "proxmox", "azure", "vsphere"}
	// AllDrivers adds libvirt, which needs the real daemon.
	AllDrivers = append(slices.Clone(Drivers), "libvirt")
)

// IsKubernetes reports whether a platform is an API server.
func IsKubernetes(driver string) bool { return driver == "kubevirt" || driver == "harvester" }

// Machine is a VM on any platform.
type Machine struct {
	Name, UUID string
	// Hostname is the name that the platform gives the guest, and GuestHostname the one that the
	// guest's agent reports. A platform that has no such name ignores it.
	Hostname, GuestHostname string
	IPs                     []string
	// Host indexes the platform's hosts, of which there are Hosts.
	Host int
	// Tags are name=value, or a name alone, whose value is "true" where a tag has one.
	Tags []string
	// InSet puts the VM into a Uniform scale set on Azure, where the set chooses its name.
	InSet bool
}

// Hosts is the number of hosts of each platform.
const Hosts = 4

// Fault answers a request in place of the platform. It may pass the request on to next, the platform itself.
type Fault = func(w http.ResponseWriter, r *http.Request, next http.Handler)

// VMs is what every platform can do. Its VMs go by the names that they were created with.
type VMs interface {
	// CloudConfig is in YAML, and has the credentials that are valid now.
	CloudConfig() string
	// Create makes a running VM, and returns its providerID.
	Create(m Machine) string
	Stop(name string)
	Start(name string)
	Delete(name string)
	Migrate(name string, host int)
	// HostName is what the platform calls a host.
	HostName(host int) string

	// Break has the fault answer every request. A nil fault ends that.
	Break(fault Fault)
	// Calls counts the requests so far.
	Calls() int
}

// Platform is one stand-in.
type Platform interface {
	VMs
	// Rename changes the name that people see, where a VM has one beside its ID, and else its hostname.
	Rename(name, to string)
	SetTags(name string, tags ...string)
	SetIPs(name string, ips ...string)
	// Revoke replaces the credentials, and returns once the old ones are refused.
	Revoke()
}

// NewVMs is New for any of AllDrivers, with lists that do not lag.
func NewVMs(t harness.T, driver string, guest *harness.Guest, infra *harness.Cluster) VMs {
	if driver == "libvirt" {
		return NewLibvirt(t)
	}
	return New(t, driver, guest, infra, 0)
}

// New starts a platform for a guest. Infra is a cluster with KubeVirt's CRDs, if the driver needs one.
// Lag is how far the lists of Proxmox VE and Azure are behind.
func New(t harness.T, driver string, guest *harness.Guest, infra *harness.Cluster, lag time.Duration) Platform {
	switch driver {
	case "proxmox":
		return newProxmox(t, lag)
	case "vsphere":
		return NewVSphere(t)
	case "azure":
		return newAzure(t, guest, lag)
	}
	return newKubeVirt(t, infra, driver == "harvester")
}

// Block makes a cloud-config an item of `backends`.
func Block(name, cloudConfig string) string {
	return "- name: " + name + "\n  " + strings.ReplaceAll(strings.TrimSpace(cloudConfig), "\n", "\n  ") + "\n"
}

// Estate is each platform of Drivers, by its driver's name.
type Estate map[string]Platform

// NewEstate starts a stand-in of each platform in Drivers.
func NewEstate(t harness.T, guest *harness.Guest, infra *harness.Cluster, lag time.Duration) Estate {
	e := Estate{}
	for _, driver := range Drivers {
		e[driver] = New(t, driver, guest, infra, lag)
	}
	return e
}

// CloudConfig has a backend for each platform, named after its driver.
func (e Estate) CloudConfig() string {
	text := "backends:\n"
	for _, driver := range Drivers {
		text += Block(driver, e[driver].CloudConfig())
	}
	return text
}

func tagMap(tags []string) map[string]string {
	values := map[string]string{}
	for _, tag := range tags {
		name, value, valued := strings.Cut(tag, "=")
		if values[name] = value; !valued {
			values[name] = "true"
		}
	}
	return values
}
