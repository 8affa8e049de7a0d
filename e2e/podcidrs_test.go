package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

func hasPodCIDRs(node Node) string {
	if len(node.Spec.PodCIDRs) == 0 {
		return "it has no pod CIDR"
	}
	return ""
}

func TestNoPodCIDRIsGivenTwiceWhateverKillsHyperccm(t *testing.T) {
	r := newKubeVirtRig(t)
	start := func() *Process {
		return r.start("", "--allocate-node-cidrs", "--controllers=*,node-ipam",
			"--cluster-cidr=fd00:42::/48,10.42.0.0/21",
			"--node-cidr-mask-size-ipv4=26", "--service-cluster-ip-range=10.42.7.0/24,fd00:96::/112")
	}
	// Of the 32 IPv4 blocks, the Services have four. Another four belong to a Node from the time of another mask size.
	r.Register(Kubelet{Name: "old", PodCIDRs: []string{"10.42.1.0/24"}})
	var names []string
	for range 3 {
		ccm := start()
		for i := range 8 {
			names = append(names, fmt.Sprint("node-", len(names)))
			r.Register(Kubelet{Name: names[len(names)-1]})
			if i == 3 {
				r.Await(names[len(names)-1], hasPodCIDRs)
			}
		}
		ccm.Kill()
	}
	start()
	taken := []netip.Prefix{netip.MustParsePrefix("10.42.1.0/24"), netip.MustParsePrefix("10.42.7.0/24")}
	for _, name := range names {
		cidrs := r.Await(name, hasPodCIDRs).Spec.PodCIDRs
		assert.Regexp(t, `^\[fd00:42:.*/64 10\.42\..*/26\]$`, fmt.Sprint(cidrs))
		for _, text := range cidrs {
			cidr := netip.MustParsePrefix(text)
			assert.False(t, slices.ContainsFunc(taken, cidr.Overlaps), "%s has %s, which is taken", name, cidr)
			taken = append(taken, cidr)
		}
	}

	r.Register(Kubelet{Name: "late"})
	assert.Contains(t, r.AwaitWarning("late", "CIDRNotAvailable"), "widen --cluster-cidr")
	assert.Equal(t, []string{"10.42.1.0/24"}, r.Node("old").Spec.PodCIDRs)
	assert.NoError(t, r.Objects.Delete(t.Context(), r.Node("old").Node))
	assert.Contains(t, r.Await("late", hasPodCIDRs).Spec.PodCIDRs[1], "10.42.1.")
}

// The platforms' own CCMs ignore the flag, so kube-controller-manager may be assigning them.
func TestAllocateNodeCIDRsAloneAssignsNoneOnKubeVirt(t *testing.T) {
	r := newKubeVirtRig(t)
	ccm := r.start("", "--allocate-node-cidrs", "--cluster-cidr=10.42.0.0/16")
	r.join("worker")
	ccm.AwaitLog("name node-ipam in --controllers")
	assert.Empty(t, r.Node("worker").Spec.PodCIDRs)
}
