package kubevirt

import (
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/hyperccm/hyperccm/drivers/internal/virt"
)

// side is one field that either Service may set, with two values besides the empty one.
type side struct {
	values []string
	get    func(*v1.Service) string
	set    func(*v1.Service, string)
}

var sides = map[string]side{
	"annotation": {[]string{"", "blue", "green"}, func(s *v1.Service) string { return s.Annotations["pool"] },
		func(s *v1.Service, value string) {
			if delete(s.Annotations, "pool"); value != "" {
				metav1.SetMetaDataAnnotation(&s.ObjectMeta, "pool", value)
			}
		}},
	"policy": {[]string{"Cluster", "Local"}, func(s *v1.Service) string { return string(s.Spec.ExternalTrafficPolicy) },
		func(s *v1.Service, value string) {
			s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicy(value)
		}},
	"affinity": {[]string{"", "ClientIP"}, func(s *v1.Service) string { return string(s.Spec.SessionAffinity) },
		func(s *v1.Service, value string) { s.Spec.SessionAffinity = v1.ServiceAffinity(value) }},
	"address": {[]string{"", "192.0.2.1", "192.0.2.2"}, func(s *v1.Service) string { return s.Spec.LoadBalancerIP },
		func(s *v1.Service, value string) { s.Spec.LoadBalancerIP = value }},
}

func TestTheSideThatChangedAFieldLastWins(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tenant, infra := &v1.Service{Spec: v1.ServiceSpec{ExternalTrafficPolicy: "Cluster"}}, &v1.Service{}
		copyShared(infra, tenant, nil)
		want := map[string]string{"policy": "Cluster"}
		for range rapid.IntRange(1, 20).Draw(t, "edits") {
			name := rapid.SampledFrom([]string{"annotation", "policy", "affinity", "address"}).Draw(t, "field")
			edited := rapid.SampledFrom([]*v1.Service{tenant, infra}).Draw(t, "side")
			if value := rapid.SampledFrom(sides[name].values).Draw(t, "value"); value != sides[name].get(edited) {
				sides[name].set(edited, value)
				want[name] = value
			}
			copyShared(infra, tenant, nil)
			for name, field := range sides {
				assert.Equal(t, want[name], field.get(infra), name)
			}
		}
	})
}

func TestCopyingWithoutDigests(t *testing.T) {
	const annotated = `{"annotations":["pool"]}`
	for name, c := range map[string]struct{ record, field, tenant, infra, want string }{
		"adoption keeps the infra side's annotation": {"", "annotation", "blue", "green", "green"},
		"adoption adds what it lacks":                {"", "annotation", "blue", "", "blue"},
		"adoption keeps its policy":                  {"", "policy", "Cluster", "Local", "Local"},
		"adoption asks for no other address":         {"", "address", "192.0.2.2", "", ""},
		"adoption asks for the one that it has":      {"", "address", "192.0.2.1", "", "192.0.2.1"},
		"format 1: the tenant changed it":            {annotated, "annotation", "blue", "green", "blue"},
		"format 1: the tenant dropped it":            {`{"fields":["loadBalancerIP"]}`, "address", "", "192.0.2.1", ""},
		"format 1: the tenant dropped its affinity":  {`{}`, "affinity", "", "ClientIP", ""},
		"format 1: it was never the tenant's":        {`{}`, "annotation", "", "green", "green"},
	} {
		tenant, infra := &v1.Service{}, &v1.Service{}
		infra.Annotations = map[string]string{virt.CopiedAnnotation: c.record}
		infra.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: "192.0.2.1"}}
		sides[c.field].set(tenant, c.tenant)
		sides[c.field].set(infra, c.infra)
		overridden := copyShared(infra, tenant, nil)
		assert.Equal(t, c.want, sides[c.field].get(infra), name)
		assert.Equal(t, c.tenant != "" && c.tenant != c.want, len(overridden) > 0, name)
	}
}
