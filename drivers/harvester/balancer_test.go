package harvester

import (
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestObjectNamesAreThoseOfHarvestersCCM(t *testing.T) {
	for want, c := range map[string]struct{ cluster, namespace, name string }{
		"demo-default-web-eda05e48":   {"demo", "default", "web"},
		"a1demo-default-web-9efcc2ca": {"1demo", "default", "web"},
		"kubernetes-kube-system-rke2-ingress-nginx-controller-ade0375b57": {
			"kubernetes", "kube-system", "rke2-ingress-nginx-controller-admission-x",
		},
	} {
		const uid = "d4b50d98-39ec-4d88-8098-36579de5db4a"
		service := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, Name: c.name, UID: uid}}
		assert.Equal(t, want, (&balancer{}).ObjectName(c.cluster, service))
	}
}
