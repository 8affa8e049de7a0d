package virt

import (
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
)

// Variant holds what differs between the platforms that are built on KubeVirt.
type Variant struct {
	// Name is the provider's, and the scheme of its providerIDs.
	Name string
	// Nodes holds the platform's defaults for the nodes section.
	Nodes core.NodeSettings
	// IDIsUID names a VM by its UID, not its name. A VMI without a VM then has no
	// ID, and a restored VM a new one.
	IDIsUID bool
	// ZoneOnVMI takes zone and region from the VMI's annotations, not from its host.
	ZoneOnVMI bool
	// NoInstanceType leaves the instance type out.
	NoInstanceType bool
	// PrimaryNetwork names the network that a Node's addresses come from, or none.
	PrimaryNetwork func([]virtv1.Network) string
	// StaticRanges says that the balancer honours loadBalancer.staticRanges.
	StaticRanges bool
	// Balancer returns the platform's load balancer.
	Balancer func(BalancerOptions) core.Balancer
}
