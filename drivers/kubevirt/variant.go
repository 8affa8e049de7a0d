package kubevirt

import (
	"k8s.io/client-go/dynamic"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
)

// Variant is how a platform that is built on KubeVirt differs from it.
type Variant struct {
	// Name is the provider's, and the scheme of its providerIDs.
	Name string
	// Nodes holds its defaults.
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
	// NewBalancer replaces KubeVirt's load balancers.
	NewBalancer func(client dynamic.Interface, namespace string) core.Balancer
	// NewStaticBalancer is NewBalancer for one that also takes loadBalancer.staticRanges.
	NewStaticBalancer func(client dynamic.Interface, namespace string, staticRanges []core.CIDR) core.Balancer
}

func defaultVariant() Variant {
	return Variant{Name: config.KubeVirt, Nodes: core.DefaultNodeSettings(), PrimaryNetwork: primaryNetwork}
}
