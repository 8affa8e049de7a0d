package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

// These benchmarks run hyperccm with its default flags. `make bench` measures whole clusters.

// measureDelay times each step that prepare returns.
func measureDelay(b *testing.B, prepare func(i int) (step func())) {
	var delays []time.Duration
	for i := 0; b.Loop(); i++ {
		b.StopTimer()
		step := prepare(i)
		b.StartTimer()
		start := time.Now()
		step()
		delays = append(delays, time.Since(start))
	}
	slices.Sort(delays)
	b.ReportMetric(float64(delays[len(delays)/2].Milliseconds()), "median-ms")
	b.ReportMetric(float64(delays[len(delays)-1].Milliseconds()), "worst-ms")
}

func newBenchRig(b *testing.B) kubevirtRig {
	return kubevirtRig{Guest: clusters.guest(b), vms: newNamespace(b)}
}

func BenchmarkFirstAddressInitialisesItsNode(b *testing.B) {
	r := newBenchRig(b)
	r.Start(r.vms.CloudConfig())
	r.join("first")
	measureDelay(b, func(i int) func() {
		name := fmt.Sprint("late-", i)
		r.vms.Create(kubevirtsim.Machine{Name: name})
		r.Register(Kubelet{Name: name})
		r.Hold(200*time.Millisecond, Waiting, name)
		return func() {
			r.vms.SetIPs(name, anIP...)
			r.Await(name, Initialised, HasIP)
		}
	})
}

func BenchmarkAddressReachesItsService(b *testing.B) {
	r := newBenchRig(b)
	r.Start(r.vms.CloudConfig())
	infra, err := kubevirtCluster()
	require.NoError(b, err)
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespacePublic, Name: "web"},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 80}}},
	}
	require.NoError(b, r.Objects.Create(b.Context(), service))
	measureDelay(b, func(i int) func() {
		theirs, ip := &v1.Service{}, fmt.Sprintf("10.0.%d.%d", i/250, i%250+1)
		Eventually(b, func() error {
			return infra.Objects.Get(b.Context(),
				client.ObjectKey{Namespace: r.vms.Name, Name: prefixOf(service)}, theirs)
		})
		return func() {
			theirs.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: ip}}
			require.NoError(b, infra.Objects.Status().Update(b.Context(), theirs))
			Eventually(b, func() error {
				require.NoError(b, r.Objects.Get(b.Context(), client.ObjectKeyFromObject(service), service))
				return matches("^"+ip+"$", addressOf(service))
			})
		}
	})
}

func BenchmarkSuccessorInitialisesANodeAfterSIGTERM(b *testing.B) {
	r := newBenchRig(b)
	leader := r.Start(r.vms.CloudConfig())
	r.join("first")
	measureDelay(b, func(i int) func() {
		successor := r.Start(r.vms.CloudConfig())
		successor.AwaitLog("ttempting to acquire leader lease")
		return func() {
			leader.Stop()
			leader = successor
			r.join(fmt.Sprint("late-", i))
		}
	})
}
