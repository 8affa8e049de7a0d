package harvester

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/hyperccm/hyperccm/core"
)

const contested = "198.51.100.1"

func newClaimant(age int) *v1.Service {
	name := fmt.Sprint("web-", age)
	return &v1.Service{ObjectMeta: metav1.ObjectMeta{
		Namespace: "ns", Name: name, UID: types.UID(name),
		CreationTimestamp: metav1.NewTime(time.Unix(int64(age), 0)), Annotations: map[string]string{},
	}}
}

func newStaticBalancer(services []*v1.Service) *balancer {
	return &balancer{
		staticRanges: []core.CIDR{{Prefix: netip.MustParsePrefix("198.51.100.0/28")}}, granted: map[string]types.UID{},
		cluster: core.Cluster{Services: func() []*v1.Service { return services }},
	}
}

// The cache of Services lags, so a grant shows in the annotation only later.
func TestTwoServicesNeverGetOneAddress(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		services := []*v1.Service{newClaimant(0), newClaimant(1), newClaimant(2)}
		b, granted := newStaticBalancer(services), map[*v1.Service]bool{}
		for range rapid.IntRange(1, 30).Draw(t, "steps") {
			service := rapid.SampledFrom(services).Draw(t, "service")
			switch step := rapid.SampledFrom([]string{"ask", "sync", "show"}).Draw(t, "step"); {
			case step == "ask":
				service.Spec.LoadBalancerIP = contested
			case step == "show" && granted[service]:
				service.Annotations[vipAddresses] = contested
			case step == "sync" && service.Spec.LoadBalancerIP != "":
				won := b.grant(service, contested, true) == nil
				require.False(t, granted[service] && !won, "the holder keeps it")
				if won {
					granted[service] = true
				}
			}
			require.LessOrEqual(t, len(granted), 1)
		}
	})
}

func TestTheOlderServiceKeepsAnAddress(t *testing.T) {
	for _, bothHaveIt := range []bool{false, true} {
		older, newer := newClaimant(0), newClaimant(1)
		for _, service := range []*v1.Service{older, newer} {
			if service.Spec.LoadBalancerIP = contested; bothHaveIt {
				service.Annotations[vipAddresses] = contested
			}
		}
		b := newStaticBalancer([]*v1.Service{newer, older})
		assert.Equal(t, older, b.grant(newer, contested, true))
		assert.Nil(t, b.grant(older, contested, true))
	}
}
