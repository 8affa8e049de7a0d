package route

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
)

var clusterCIDRs = []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16"), netip.MustParsePrefix("fd00:42::/56")}

// claiming returns Nodes from the oldest on. Their names and UIDs are in the other order.
func claiming(claims ...string) (nodes []*v1.Node) {
	for i, cidrs := range claims {
		name, created := fmt.Sprint("node-", 99-i), metav1.Unix(int64(i), 0)
		nodes = append(nodes, &v1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: created},
			Spec:       v1.NodeSpec{PodCIDRs: strings.Fields(cidrs)},
		})
	}
	return nodes
}

func TestClaims(t *testing.T) {
	const outside, taken = "is not inside --cluster-cidr", "of the older Node node-99"
	for name, c := range map[string]struct {
		// claims are those of each Node, from the oldest on. The rest is about the youngest.
		claims           []string
		granted, refusal string
	}{
		"apart":                {[]string{"10.42.0.0/24", "10.42.1.0/24"}, "[10.42.1.0/24]", ""},
		"none":                 {[]string{""}, "[]", ""},
		"the whole range":      {[]string{"10.42.0.0/16"}, "[10.42.0.0/16]", ""},
		"elsewhere":            {[]string{"10.1.0.0/24"}, "[]", outside},
		"around the range":     {[]string{"10.42.0.0/15"}, "[]", outside},
		"the default route":    {[]string{"0.0.0.0/0 ::/0"}, "[]", outside},
		"IPv4 spelt as IPv6":   {[]string{"::ffff:10.42.0.0/120"}, "[]", outside},
		"one family elsewhere": {[]string{"10.42.0.0/24 fd00:43::/64"}, "[10.42.0.0/24]", outside},
		"the same":             {[]string{"10.42.0.0/24", "10.42.0.0/24"}, "[]", taken},
		"with host bits":       {[]string{"10.42.0.0/24", "10.42.0.7/24"}, "[]", taken},
		"a part":               {[]string{"10.42.0.0/24", "10.42.0.128/25"}, "[]", taken},
		"one address":          {[]string{"10.42.0.0/24", "10.42.0.5/32"}, "[]", taken},
		"around two":           {[]string{"10.42.3.0/24", "10.42.1.0/24", "10.42.0.0/22"}, "[]", taken},
		"one family taken":     {[]string{"fd00:42::/64", "10.42.0.0/24 fd00:42::/80"}, "[10.42.0.0/24]", taken},

		"after one outside":   {[]string{"0.0.0.0/0", "10.42.0.0/24"}, "[10.42.0.0/24]", ""},
		"after a refused one": {[]string{"10.42.0.0/24", "10.42.0.0/16", "10.42.1.0/24"}, "[10.42.1.0/24]", ""},
	} {
		t.Run(name, func(t *testing.T) {
			nodes := claiming(c.claims...)
			slices.Reverse(nodes)
			got := judgeClaims(clusterCIDRs, nodes)[nodes[0].Name]
			assert.Equal(t, c.granted, fmt.Sprint(got.granted))
			if refusal := errors.Join(got.outside, got.taken); c.refusal == "" {
				assert.NoError(t, refusal)
			} else {
				assert.ErrorContains(t, refusal, c.refusal)
			}
		})
	}
}

func TestNodesOfOneSecondAreJudgedAlikeInAnyOrder(t *testing.T) {
	nodes := claiming("10.42.0.0/24", "10.42.0.0/24")
	nodes[0].CreationTimestamp = metav1.NewTime(time.Unix(1, 0))
	assert.Equal(t, judgeClaims(clusterCIDRs, nodes), judgeClaims(clusterCIDRs, []*v1.Node{nodes[1], nodes[0]}))
}

func TestARangeIsGrantedUnlessAnOlderGrantOverlapsIt(t *testing.T) {
	anyCIDR := rapid.Custom(func(t *rapid.T) string {
		return fmt.Sprintf("10.42.0.%d/%d", rapid.Byte().Draw(t, "host"), rapid.IntRange(24, 32).Draw(t, "bits"))
	})
	rapid.Check(t, func(t *rapid.T) {
		nodes := claiming(rapid.SliceOfN(anyCIDR, 1, 20).Draw(t, "claims")...)
		verdicts := judgeClaims(clusterCIDRs, rapid.Permutation(nodes).Draw(t, "order"))
		var older []netip.Prefix
		for _, node := range nodes {
			got := verdicts[node.Name]
			overlaps := slices.ContainsFunc(older, netip.MustParsePrefix(node.Spec.PodCIDRs[0]).Overlaps)
			require.Equal(t, overlaps, got.taken != nil)
			require.Equal(t, overlaps, got.granted == nil)
			older = append(older, got.granted...)
		}
	})
}
