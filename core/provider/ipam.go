package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	cloudconfig "k8s.io/cloud-provider/config"
	managerapp "k8s.io/controller-manager/app"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/controller/ipam"
	"github.com/hyperccm/hyperccm/core/internal/controller/route"
)

// NodeIPAMController is the name of the controller that assigns pod CIDRs, as in cloud-provider-azure.
const NodeIPAMController = "node-ipam"

// AssignsPodCIDRs reports whether --allocate-node-cidrs is meant for hyperccm, given the value of --controllers.
func AssignsPodCIDRs(controllers []string, backends []core.Backend) bool {
	return slices.Contains(controllers, NodeIPAMController) ||
		slices.ContainsFunc(backends, func(b core.Backend) bool { return b.AssignsPodCIDRs })
}

// NodeIPAMFlags are the values of the controller's flags that the framework lacks. Any may be empty.
type NodeIPAMFlags struct {
	MaskSize, MaskSizeIPv4, MaskSizeIPv6 string
	ServiceRanges                        string
}

// Check says what is wrong with the flags, given the framework's.
func (f *NodeIPAMFlags) Check(shared *cloudconfig.KubeCloudSharedConfiguration) error {
	_, err := f.options(shared)
	return err
}

func (m *manager) startIPAMController(ctx context.Context, _ managerapp.ControllerContext) error {
	options, err := m.ipam.options(&m.config.ComponentConfig.KubeCloudShared)
	if err != nil {
		return err
	}
	options.Informer = m.config.SharedInformers.Core().V1().Nodes()
	options.Nodes = m.config.VersionedClient.CoreV1().Nodes()
	options.Client, options.Recorder = m.client, m.recorder
	controller, err := ipam.NewController(options)
	if err != nil {
		return err
	}
	go func() {
		for _, backend := range m.backends {
			if !m.awaitHandover(ctx, backend.HandoverLease, "pod CIDRs") {
				return
			}
		}
		controller.Run(ctx)
	}()
	return nil
}

func (f *NodeIPAMFlags) options(shared *cloudconfig.KubeCloudSharedConfiguration) (options ipam.Options, _ error) {
	if kind := shared.CIDRAllocatorType; kind != "" && kind != "RangeAllocator" {
		return options, fmt.Errorf("--cidr-allocator-type=%s is not supported; "+
			"remove the flag to have every Node get a range of one size", kind)
	}
	if shared.ClusterCIDR == "" {
		return options, errors.New("--allocate-node-cidrs needs --cluster-cidr; " +
			"give the cluster's pod range, such as 10.42.0.0/16")
	}
	clusterCIDRs, err := route.ParseCIDRs(shared.ClusterCIDR)
	if err != nil {
		return options, err
	}
	if len(clusterCIDRs) > 2 || len(clusterCIDRs) == 2 && clusterCIDRs[0].Addr().Is4() == clusterCIDRs[1].Addr().Is4() {
		return options, errors.New("--cluster-cidr: give at most one IPv4 and one IPv6 range")
	}
	for _, cluster := range clusterCIDRs {
		size, err := f.maskSize(cluster, len(clusterCIDRs) > 1)
		if err != nil {
			return options, err
		}
		options.Ranges = append(options.Ranges, ipam.Range{Cluster: cluster, MaskSize: size})
	}
	for text := range strings.FieldsFuncSeq(f.ServiceRanges, func(r rune) bool { return r == ',' || r == ' ' }) {
		cidr, err := netip.ParsePrefix(text)
		if err != nil {
			return options, fmt.Errorf("--service-cluster-ip-range: %q is not an address range; "+
				"write one such as 10.43.0.0/16", text)
		}
		options.Reserved = append(options.Reserved, cidr.Masked())
	}
	return options, nil
}

// maskSize follows kube-controller-manager: the flag without a family is for a cluster that has only one.
func (f *NodeIPAMFlags) maskSize(cluster netip.Prefix, dualStack bool) (int, error) {
	flag, text := "--node-cidr-mask-size-ipv4", f.MaskSizeIPv4
	fallback := 24
	if cluster.Addr().Is6() {
		flag, text = "--node-cidr-mask-size-ipv6", f.MaskSizeIPv6
		fallback = 64
	}
	if cmp.Or(text, "0") == "0" && !dualStack {
		flag, text = "--node-cidr-mask-size", f.MaskSize
	}
	size, err := strconv.Atoi(cmp.Or(text, "0"))
	size = cmp.Or(size, fallback)
	if err != nil || size > cluster.Addr().BitLen() {
		return 0, fmt.Errorf("%s is %q; write a prefix length, such as %d", flag, text, fallback)
	}
	if size < cluster.Bits() {
		return 0, fmt.Errorf("--cluster-cidr: %s is too small for one Node's /%d; "+
			"widen it, or raise %s", cluster, size, flag)
	}
	return size, nil
}
