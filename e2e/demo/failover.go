package main

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// failOver powers off the VM under a database, and starts it again.
func failOver(guest *harness.Guest, vms estate.VMs, victim, spare harness.Node) {
	step("A failover: the Pod %s and its volume are on %s", harness.DatabasePod, victim.Name)
	fmt.Println("\n  The demo plays the kubelets and Kubernetes' controllers. `make bench` runs the real controllers.")
	kubelet := guest.RunKubelet(victim.Name, harness.UsualRenewal)
	guest.PlayDatabase(victim.Name, spare.Name)
	guest.AwaitDatabaseOff("")

	step("Pulling the plug of VM %s; its Lease lapses after two renewals of 10 s", victim.Record().Name)
	kubelet.Silence()
	vms.Stop(victim.Record().Name)
	ended := time.Now()
	moved := guest.AwaitDatabaseOff(victim.Name)
	fmt.Printf("\n  The volume is attached to %s, %.0f s after the VM's end. Kubernetes alone would never move it.\n",
		moved, time.Since(ended).Seconds())
	fmt.Printf("\n  `kubectl events --for node/%s` says why:\n    %s\n    %s\n", victim.Name,
		guest.AwaitNormal(victim.Name, "TaintAdded", v1.TaintNodeOutOfService),
		guest.AwaitNormal(victim.Name, "PodsForceDeleted", ""))

	vms.Start(victim.Record().Name)
	kubelet.Resume()
	guest.Await(victim.Name, harness.NotShutDown, harness.Taint(v1.TaintNodeOutOfService, false))
	fmt.Printf("\n  The VM is started again, and %s is back in service.\n", victim.Name)
}
