package kubevirt

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"
)

func letsIn(ranges []string, ip netip.Addr) bool {
	has := func(text string) bool { return netip.MustParsePrefix(text).Contains(ip) }
	return len(ranges) == 0 || slices.ContainsFunc(ranges, has)
}

func TestNarrowedRangesLetInWhomBothSidesDo(t *testing.T) {
	ranges := rapid.SliceOfN(rapid.SampledFrom([]string{
		"0.0.0.0/0", "10.0.0.0/8", "10.1.0.0/16", "10.1.2.0/24", "192.0.2.0/24", "::/0", "fd00::/8",
	}), 0, 3)
	clients := []string{"10.1.2.3", "10.1.0.1", "10.9.0.1", "192.0.2.1", "203.0.113.1", "fd00::1", "2001:db8::1"}
	rapid.Check(t, func(t *rapid.T) {
		present, asked := ranges.Draw(t, "present"), ranges.Draw(t, "asked")
		narrowed := withinRanges(present, asked)
		for _, text := range clients {
			ip := netip.MustParseAddr(text)
			assert.Equal(t, letsIn(present, ip) && letsIn(asked, ip), letsIn(narrowed, ip), text)
		}
		assert.Equal(t, narrowed, withinRanges(narrowed, asked), "a second sync changes nothing")
	})
}

func TestSourceRangesFailClosed(t *testing.T) {
	for name, c := range map[string]struct {
		spec       []string
		annotation string
		want       []string
		warns      bool
	}{
		"none":                 {nil, " ", nil, false},
		"the spec comes first": {[]string{" 10.1.2.3/8"}, "192.0.2.0/24", []string{"10.0.0.0/8"}, false},
		"the annotation":       {nil, "192.0.2.0/24, fd00::/8", []string{"192.0.2.0/24", "fd00::/8"}, false},
		"not valid":            {nil, "010.0.0.0/8", []string{nobody}, true},
		"too many":             {nil, strings.Repeat("10.0.0.0/8,", 1000) + "10.0.0.0/8", []string{nobody}, true},
	} {
		r := &request{Service: &v1.Service{Spec: v1.ServiceSpec{LoadBalancerSourceRanges: c.spec}}}
		r.Annotations = map[string]string{v1.AnnotationLoadBalancerSourceRangesKey: c.annotation}
		assert.Equal(t, c.want, r.readSourceRanges(), name)
		assert.Equal(t, c.warns, r.warnings != nil, name)
	}
}
