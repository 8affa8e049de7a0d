package service

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"github.com/hyperccm/hyperccm/core"
)

func TestAServiceThatNobodyServesGetsOneEvent(t *testing.T) {
	serving := core.Backend{Balancer: &sharedAdapter{}}
	classOnly := serving
	classOnly.Services = core.ServiceSettings{Class: "example.com/ours", ClassOnly: true}
	for name, c := range map[string]struct {
		backend  core.Backend
		class    *string
		answered bool
		want     string
	}{
		"no balancer":             {want: "such as MetalLB or kube-vip"},
		"another one answers":     {answered: true},
		"served":                  {backend: serving},
		"of another class":        {backend: serving, class: new("example.com/theirs"), want: `"example.com/theirs"`},
		"only a class is allowed": {backend: classOnly, want: "loadBalancer.classOnly"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				service := newService()
				service.Spec.LoadBalancerClass = c.class
				services, recorder := cache.NewStore(cache.MetaNamespaceKeyFunc), record.NewFakeRecorder(1000)
				require.NoError(t, services.Add(service))
				go WarnOfUnserved(t.Context(), services, []core.Backend{c.backend}, recorder)

				time.Sleep(unservedWait - time.Second)
				assert.Empty(t, recorder.Events)
				if c.answered {
					service = service.DeepCopy()
					service.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: "192.0.2.1"}}
					require.NoError(t, services.Update(service))
				}
				time.Sleep(time.Hour)
				if c.want != "" {
					require.Len(t, recorder.Events, 1)
					assert.Contains(t, <-recorder.Events, c.want)
				}
				assert.Empty(t, recorder.Events)
			})
		})
	}
}
