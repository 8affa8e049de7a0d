package plan

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"
)

func TestAggregateAdmitsTheSameAddressesInTheFewestRanges(t *testing.T) {
	address := func(last int) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, byte(last)}) }
	rapid.Check(t, func(t *rapid.T) {
		ranges := rapid.SliceOf(rapid.Custom(func(t *rapid.T) netip.Prefix {
			first := address(rapid.IntRange(0, 31).Draw(t, "address"))
			return netip.PrefixFrom(first, rapid.IntRange(27, 32).Draw(t, "bits")).Masked()
		})).Draw(t, "ranges")
		fewest := aggregate(ranges)

		for last := range 64 {
			holds := func(cidr netip.Prefix) bool { return cidr.Contains(address(last)) }
			require.Equal(t, slices.ContainsFunc(ranges, holds), slices.ContainsFunc(fewest, holds), address(last))
		}
		for i := 1; i < len(fewest); i++ {
			before, cidr := fewest[i-1], fewest[i]
			require.False(t, before.Overlaps(cidr))
			parent := netip.PrefixFrom(cidr.Addr(), cidr.Bits()-1)
			areHalves := before.Bits() == cidr.Bits() && parent.Contains(before.Addr())
			require.False(t, areHalves, "%s and %s make one", before, cidr)
		}
	})
}

func FuzzRangesAdmitOnlyWhatTheyName(f *testing.F) {
	for _, text := range []string{
		"", ",", "Internet", "*", "0.0.0.0/0", "10.0.0.1/0", "10.0.0.0/8, ::/129", "::ffff:0:0/96",
		"192.0.2.0/24;198.51.100.0/24",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := Read(&v1.Service{
			ObjectMeta: metav1.ObjectMeta{
				UID: "1", Annotations: map[string]string{annotationPrefix + "azure-allowed-ip-ranges": text},
			},
			Spec: v1.ServiceSpec{
				IPFamilies: []v1.IPFamily{v1.IPv4Protocol},
				Ports:      []v1.ServicePort{{Port: 80, NodePort: 30080}},
			},
		}, Config{})
		require.NoError(t, err)
		for _, source := range slices.Concat(slices.Concat(s.access.sources(false), s.access.sources(true))...) {
			cidr, err := netip.ParsePrefix(source)
			require.NoError(t, err, "a tag, such as Internet, is let in")
			require.True(t, slices.ContainsFunc(strings.Split(text, ","), func(item string) bool {
				named, _ := netip.ParsePrefix(strings.TrimSpace(item))
				return named.Addr() == cidr.Addr()
			}), "%s is let in", cidr)
		}
	})
}
