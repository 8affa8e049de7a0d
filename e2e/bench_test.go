package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

// BenchmarkVMChange measures, with default flags, the time from just before a VMI
// is written to the moment that a watch of Nodes shows the result.
func BenchmarkVMChange(b *testing.B) {
	run := func(b *testing.B, prepare func(r kubevirtRig, i int) (node string)) {
		r := kubevirtRig{Guest: clusters.guest(b), vms: newNamespace(b)}
		r.Start(r.vms.CloudConfig())
		r.join("worker")
		nodes, err := r.Client.CoreV1().Nodes().Watch(b.Context(), metav1.ListOptions{})
		require.NoError(b, err)
		defer nodes.Stop()

		var delays []time.Duration
		for i := 0; b.Loop(); i++ {
			b.StopTimer()
			name, ip := prepare(r, i), fmt.Sprintf("10.0.%d.%d", i/250, i%250+1)
			b.StartTimer()
			start := time.Now()
			r.vms.SetIPs(name, ip)
			for {
				event, open := <-nodes.ResultChan()
				require.True(b, open)
				if node, ok := event.Object.(*v1.Node); ok && Initialised(Node{Node: node})+InternalIPs(ip)(Node{Node: node}) == "" {
					break
				}
			}
			delays = append(delays, time.Since(start))
		}
		slices.Sort(delays)
		for unit, rank := range map[string]int{"p50-ms": len(delays) / 2, "p99-ms": len(delays) * 99 / 100, "max-ms": len(delays) - 1} {
			b.ReportMetric(float64(delays[rank].Microseconds())/1000, unit)
		}
	}

	b.Run("FirstAddressInitialises", func(b *testing.B) {
		run(b, func(r kubevirtRig, i int) string {
			name := fmt.Sprintf("late-%d", i)
			r.vms.Create(kubevirtsim.Machine{Name: name})
			r.Register(Kubelet{Name: name})
			r.Hold(200*time.Millisecond, Waiting, name)
			return name
		})
	})
	b.Run("ChangedAddress", func(b *testing.B) {
		run(b, func(kubevirtRig, int) string { return "worker" })
	})
}
