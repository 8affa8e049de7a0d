package main

import (
	"fmt"
	"os"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

// withoutFailover outlasts Kubernetes' own timers: 50 s until the Node is not Ready, and 300 s until an eviction.
const withoutFailover = 7 * time.Minute

// failover times a StatefulSet's volume from the end of its VM until it is attached to another Node.
func failover(t trial) {
	_, err := os.Stat(harness.Kubernetes("kube-scheduler"))
	require.NoError(t, err, "this scenario needs `make kubernetes`")
	for _, driver := range estate.AllDrivers {
		if _, err := libvirtd.Find(); err != nil && driver == "libvirt" {
			continue
		}
		limit, lag := 30.0, time.Duration(0)
		if driver == "proxmox" || driver == "azure" {
			limit, lag = 60, listLag
		}
		t.in(driver, lag, func(l *lab) {
			old, ended := l.pullThePlug(lag, true)
			l.guest.AwaitDatabaseOff(old)
			l.report(driver+": seconds until the volume is on another Node", limit, time.Since(ended).Seconds())
		})
	}
	t.in("proxmox", listLag, func(l *lab) {
		old, ended := l.pullThePlug(listLag, false)
		measured := "not after " + withoutFailover.String()
		for ; time.Since(ended) < withoutFailover && l.Context().Err() == nil; l.Elapse(time.Second) {
			if l.guest.DatabaseNode() != old {
				measured = fmt.Sprintf("%.0f", time.Since(ended).Seconds())
				break
			}
		}
		fmt.Printf("| `%s` | The same with nodes.outOfService off | - | %s | - |\n", t.name, measured)
	})
}

// pullThePlug runs the database on one of three Nodes, and powers that Node's VM off just after a renewal of its Lease.
func (l *lab) pullThePlug(lag time.Duration, outOfService bool) (node string, ended time.Time) {
	names, kubelets := namesOf(0, 3), map[string]*harness.LiveKubelet{}
	for i, name := range names {
		l.join(machineOf(i), true)
		kubelets[name] = l.guest.RunKubelet(name, harness.UsualRenewal)
	}
	l.Elapse(lag) // The stand-in's lists show the new VMs only after their lag.
	l.start(fmt.Sprintf("nodes: {outOfService: %t}\n", outOfService))
	l.secondsUntil(harness.HasIP, names...)
	l.guest.RunDatabase()
	node = l.guest.AwaitDatabaseOff("")
	l.Elapse(harness.UsualRenewal) // The Pod starts, and its kubelet reports the volume as in use.
	kubelets[node].Silence()
	l.platform.Stop(node)
	return node, time.Now()
}
