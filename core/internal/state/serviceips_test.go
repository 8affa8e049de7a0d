package state

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	kubefake "k8s.io/client-go/kubernetes/fake"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/address"
	"github.com/hyperccm/hyperccm/core/internal/fake"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

type vipReporter struct {
	core.Driver
	annotation string
}

func (d vipReporter) VIPAnnotation() string { return d.annotation }

func TestDriversSayWhichAnnotationsHoldVirtualIPs(t *testing.T) {
	service := &v1.Service{Spec: v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, LoadBalancerIP: "192.0.2.1"}}
	service.Name = "web"
	service.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: "192.0.2.2"}}
	service.Annotations = map[string]string{
		"example.com/first":   "192.0.2.3, nonsense, 2001:db8::3",
		"example.com/second":  "192.0.2.4",
		"example.com/unknown": "192.0.2.5",
	}
	synctest.Test(t, func(t *testing.T) {
		store := New(
			core.Backend{Name: "plain", Driver: fake.New("eu")},
			core.Backend{Name: "first", Driver: vipReporter{fake.New("eu"), "example.com/first"}},
			core.Backend{Name: "second", Driver: vipReporter{fake.New("eu"), "example.com/second"}},
		)
		store.WatchServiceIPs(t.Context(), kubefake.NewClientset(service))
		for ip, want := range map[string]address.ServiceUse{
			"192.0.2.1":   address.NamedByService,
			"192.0.2.2":   address.NamedByService,
			"192.0.2.3":   address.AnnouncedByGuest,
			"2001:db8::3": address.AnnouncedByGuest,
			"192.0.2.4":   address.AnnouncedByGuest,
			"192.0.2.5":   address.NoService,
		} {
			store.Read(func(s *snapshot.Snapshot) {
				assert.Equal(t, want, s.ServiceUse(time.Now())(netip.MustParseAddr(ip)), ip)
			})
		}
	})
}
