package route

import (
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/kube"
)

// verdict says which of a Node's pod CIDRs are routed. A kubelet can register with any, so each is only a claim.
type verdict struct {
	granted []netip.Prefix
	// outside is set if one lies outside the cluster's ranges, and taken if one overlaps that of an older Node.
	outside, taken error
}

// judgeClaims returns each Node's verdict by its name. No two of the granted ranges overlap.
func judgeClaims(cluster []netip.Prefix, nodes []*v1.Node) map[string]verdict {
	verdicts := make(map[string]verdict, len(nodes))
	holders := holders{exact: map[netip.Prefix]holder{}, within: map[netip.Prefix]holder{}}
	for _, node := range slices.SortedFunc(slices.Values(nodes), core.CompareAge) {
		var v verdict
		for _, cidr := range kube.PodCIDRs(node) {
			if !slices.ContainsFunc(cluster, func(whole netip.Prefix) bool { return kube.IsInside(cidr, whole) }) {
				v.outside = fmt.Errorf("%s is not inside --cluster-cidr; "+
					"correct that flag, or delete the Node so that it registers again", cidr)
			} else if older, found := holders.overlapping(cidr); found {
				v.taken = fmt.Errorf("%s overlaps %s of the older Node %s; "+
					"let only one controller assign pod CIDRs, and delete this Node so that it registers again",
					cidr, older.cidr, older.node)
			} else {
				holders.add(holder{node: node.Name, cidr: cidr})
				v.granted = append(v.granted, cidr)
			}
		}
		verdicts[node.Name] = v
	}
	return verdicts
}

type holder struct {
	node string
	cidr netip.Prefix
}

// holders finds an overlap without comparing each Node with each. Two ranges overlap only if one holds the other.
type holders struct {
	// exact has each granted range, and within has the first one that was granted inside each wider range.
	exact, within map[netip.Prefix]holder
}

func (h holders) add(granted holder) {
	h.exact[granted.cidr] = granted
	for bits := granted.cidr.Bits(); bits >= 0; bits-- {
		wider := widen(granted.cidr, bits)
		if _, known := h.within[wider]; known {
			return
		}
		h.within[wider] = granted
	}
}

func (h holders) overlapping(cidr netip.Prefix) (holder, bool) {
	older, found := h.within[cidr]
	for bits := cidr.Bits() - 1; bits >= 0 && !found; bits-- {
		older, found = h.exact[widen(cidr, bits)]
	}
	return older, found
}

func widen(cidr netip.Prefix, bits int) netip.Prefix {
	return netip.PrefixFrom(cidr.Addr(), bits).Masked()
}
