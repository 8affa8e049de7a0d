package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

// In these tests a VM seems gone or dead, but what hyperccm can read does not prove it.

const copyIP = "192.0.2.77"

func TestAVMRestoredBesideItsOriginalTakesOverLater(t *testing.T) {
	watchedAndPolled(t, func(t *testing.T, s site, _ string) {
		first := s.start()
		s.join("worker", "witness")
		end := spare(t, s.Guest, "worker")
		s.vms.Create(estate.Machine{Name: "copy", UUID: s.Node("worker").Record().UUID, IPs: []string{copyIP}})
		s.vms.Stop("copy")
		s.moveWitness("witness", 1)
		s.moveWitness("worker", 1)

		// The next process never sees the two side by side.
		first.Stop()
		s.destroy("worker")
		s.vms.Start("copy")
		s.start()
		s.Await("worker", Problem("PossibleRestore"))
		s.loseWitness("witness")
		s.Expect("worker", Problem("PossibleRestore"), InternalIPs(anIP...))

		s.SetReady(true, "worker")
		record := s.Await("worker", InternalIPs(copyIP), Problem("StaleProviderID")).Record()
		assert.Equal(t, "copy", record.Name)
		assert.Equal(t, "successor", record.Rule)

		end()
		s.vms.Delete("copy")
		s.SetReady(false, "worker")
		s.AwaitDeleted("worker")
	})
}

func TestAVMMovesToAClusterWhoseTokenHasExpired(t *testing.T) {
	watchedAndPolled(t, func(t *testing.T, s site, driver string) {
		second := newSite(t, s.Guest, driver)
		// The witness is another driver's, as no Node of this one may go.
		other := newSite(t, s.Guest, "harvester")
		cloudConfig := func() string {
			return quickEstate + "backends:\n" + estate.Block("first", s.vms.CloudConfig()) +
				estate.Block("second", strings.Replace(second.vms.CloudConfig(), "region: lab", "region: far", 1)) +
				estate.Block("other", other.vms.CloudConfig())
		}
		expired := s.Start(cloudConfig(), quickFlags...)
		s.join("moved", "gone")
		other.join("witness")
		spare(t, s.Guest, "moved")

		second.vms.Revoke()
		expired.AwaitLog("Cannot read the platform")
		second.vms.Create(estate.Machine{Name: "restored", UUID: s.Node("moved").Record().UUID, IPs: []string{copyIP}})
		s.destroy("moved", "gone")
		saysWhy := []Check{Problem("PlatformUnreadable"), ProblemSays(`"second"`), ProblemSays("401")}
		s.Await("moved", saysWhy...)
		other.loseWitness("witness")
		s.Await("gone", saysWhy...)
		s.Hold(settle, NotShutDown, "moved", "gone")
		s.Expect("moved", saysWhy...)

		expired.Stop()
		s.Start(cloudConfig(), quickFlags...)
		s.AwaitDeleted("gone")
		s.Await("moved", Problem("PossibleRestore"), ProblemSays("of backend second"))
	})
}

// secondKubeVirtCluster has nothing in common with the first but the names that tests give it.
var secondKubeVirtCluster = sync.OnceValues(func() (*Cluster, error) {
	return clusters.keep(StartCluster(kubevirtsim.CRDs()...))
})

func TestAConfigThatLeadsToAnotherServerCostsNoNode(t *testing.T) {
	t.Parallel()

	t.Run("Proxmox", func(t *testing.T) {
		r := newProxmoxRig(t, 9)
		first := r.start("")
		all := []string{"vmid-taken", "vmid-stopped", "vmid-free"}
		r.join(all...)
		first.Stop()
		r.SetReady(false, all...)
		spare(t, r.Guest, all...)

		wrong := proxmoxRig{r.Guest, newPVE(t, "lab", 9)}
		wrong.pve.Seed(pvesim.Guest{VMID: 100, SMBIOS: "uuid=" + someUUID})
		wrong.pve.Seed(pvesim.Guest{VMID: 101, SMBIOS: "uuid=" + otherUUID, Status: "stopped"})
		second := wrong.start("")
		// A Node that joins on the other server is served there, and vouches for none of the old ones.
		wrong.add("witness", pvesim.Guest{VMID: 200}, anIP[0])
		r.Await("witness", Initialised, Recorded)
		wrong.pve.Delete(200)
		r.SetReady(false, "witness")
		r.AwaitDeleted("witness")
		for _, name := range all {
			r.Await(name, Problem("WrongScope"))
		}

		second.Stop()
		r.start("")
		for _, name := range all {
			r.Await(name, Problem(""))
		}
	})

	for name, namesakeIsReady := range map[string]bool{"KubeVirt": false, "KubeVirtWithAReadyNamesake": true} {
		t.Run(name, func(t *testing.T) {
			r := newKubeVirtRig(t)
			first := r.start("")
			r.vms.Create(kubevirtsim.Machine{Name: "master", UUID: derived("master"), IPs: anIP})
			r.Register(Kubelet{Name: "master", UUID: derived("master")})
			r.join("a", "b")
			r.Await("master", Initialised, InternalIPs(anIP...))
			first.Stop()
			r.SetReady(false, "a", "b")
			r.SetReady(namesakeIsReady, "master")
			spare(t, r.Guest, "a", "b", "master")
			neverGets(t, r.Guest, "master", copyIP)

			cluster, err := secondKubeVirtCluster()
			require.NoError(t, err)
			wrong := kubevirtRig{
				r.Guest, kubevirtsim.NewNamedNamespace(t, cluster, r.vms.Name, kubevirtsim.PeerRole...),
			}
			if namesakeIsReady {
				wrong.vms.Create(kubevirtsim.Machine{Name: "master", UUID: derived("master"), IPs: []string{copyIP}})
			}
			wrong.start("")
			wrong.join("witness")
			wrong.vms.Delete("witness")
			r.SetReady(false, "witness")
			r.AwaitDeleted("witness")
			for _, name := range []string{"a", "b", "master"} {
				r.Await(name, Problem("WrongScope"))
			}
		})
	}
}

func TestTheSameServerUnderANewAddressIsKnownByARecordedVM(t *testing.T) {
	watchedAndPolled(t, func(_ *testing.T, s site, _ string) {
		first := s.start()
		all := []string{"returns", "gone", "goes-later"}
		s.join(all...)
		first.Stop()
		s.destroy(all...)
		setKeep(s.Guest, "goes-later", "true")

		cloudConfig := quickEstate + s.anotherAddress()
		second := s.Start(cloudConfig, quickFlags...)
		for _, name := range all {
			s.Await(name, Problem("WrongScope"))
		}
		s.vms.Create(estate.Machine{Name: "returns", UUID: s.Node("returns").Record().UUID, IPs: anIP})
		s.AwaitDeleted("gone")
		s.Await("goes-later", Problem("DeletionDisabled"))
		s.Await("returns", Problem(""))
		s.moveWitness("returns", 1)

		// The next process sees no VM at all, so it must learn from the Nodes what this one knew.
		second.Stop()
		s.vms.Delete("returns")
		setKeep(s.Guest, "goes-later", "false")
		s.Start(cloudConfig, quickFlags...)
		s.AwaitDeleted("returns")
		s.AwaitDeleted("goes-later")
	})
}

func TestAPoolThatShrinksToNothingLosesItsNodes(t *testing.T) {
	watchedAndPolled(t, func(_ *testing.T, s site, _ string) {
		first := s.start()
		s.join("a", "b")
		first.Stop()
		s.destroy("a", "b")
		// New credentials do not make it another server.
		s.vms.Revoke()
		s.start()
		s.AwaitDeleted("a")
		s.AwaitDeleted("b")
	})
}

func TestANewLeaderDoesNotJudgeByAKubeletsClock(t *testing.T) {
	watchedAndPolled(t, func(t *testing.T, s site, _ string) {
		first := s.start()
		s.join("stopped", "deleted", "stopped-witness", "witness")
		first.Stop()
		// A kubelet repeats its status every 5 minutes. These did 4 minutes ago, by a clock that is 5 behind.
		s.SetUnhealthy(9*time.Minute, "stopped", "deleted")
		end := spare(t, s.Guest, "stopped", "deleted")
		s.vms.Stop("stopped")
		s.vms.Delete("deleted")

		s.start()
		s.Await("stopped", Problem("VMStopped"))
		s.Await("deleted", Problem("VMNotFound"))
		s.vms.Stop("stopped-witness")
		s.SetReady(false, "stopped-witness")
		s.Await("stopped-witness", ShutDown)
		s.loseWitness("witness")

		end()
		s.SetReady(false, "stopped", "deleted")
		s.Await("stopped", ShutDown)
		s.AwaitDeleted("deleted")
	})
}

func TestAHangingSiteHoldsUpNoOtherDriversDeletion(t *testing.T) {
	t.Parallel()
	guest := clusters.guest(t)
	hanging, healthy := newSite(t, guest, "proxmox"), newSite(t, guest, "kubevirt")
	backends := estate.Block("hanging", hanging.vms.CloudConfig()) + estate.Block("healthy", healthy.vms.CloudConfig())
	guest.Start(quickEstate+"backends:\n"+backends, quickFlags...)
	var cutOff []string
	for i := range 8 {
		cutOff = append(cutOff, fmt.Sprint("cut-off-", i))
	}
	hanging.join(cutOff...)
	healthy.join("gone")
	spare(t, guest, cutOff...)

	hanging.vms.Break(kubevirtsim.Hang)
	guest.SetReady(false, cutOff...)
	start := time.Now()
	healthy.loseWitness("gone")
	// This is three times the wait that is meant, and far less than the timeouts of the hanging calls add up to.
	assert.Less(t, time.Since(start), 45*time.Second)
	guest.Await(cutOff[0], Problem("PlatformUnreadable"))
}

// lossyWatch passes a watch's answer on, but for the events that hold one of some texts.
type lossyWatch struct {
	http.ResponseWriter
	lost    []string
	pending string
}

func (w *lossyWatch) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *lossyWatch) Write(part []byte) (int, error) {
	w.pending += string(part)
	for {
		event, rest, whole := strings.Cut(w.pending, "\n")
		if !whole {
			return len(part), nil
		}
		w.pending = rest
		if slices.ContainsFunc(w.lost, func(text string) bool { return strings.Contains(event, text) }) {
			continue
		}
		if _, err := fmt.Fprintln(w.ResponseWriter, event); err != nil {
			return 0, err
		}
	}
}

func TestAWatchThatLostEventsIsRepairedWhileANodeWaits(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Break(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if request.URL.Query().Has("watch") {
			request.Header.Del("Accept-Encoding")
			w = &lossyWatch{ResponseWriter: w, lost: []string{`"192.0.2.2"`, `"name":"new"`, `"type":"DELETED"`}}
		}
		next.ServeHTTP(w, request)
	})
	r.vms.Create(kubevirtsim.Machine{Name: "deleted", UUID: someUUID, IPs: anIP})
	r.start("")
	r.join("old")

	r.vms.SetIPs("old", "192.0.2.2")
	r.vms.Delete("deleted")
	unseen := r.vms.Create(kubevirtsim.Machine{Name: "new", IPs: anIP})
	// Later events do arrive, so a watch that is merely resumed starts after the lost ones.
	r.join("later")
	r.Expect("old", InternalIPs(anIP...))

	r.Register(Kubelet{Name: "new", UUID: unseen.UUID})
	EventuallyWithin(t, 3*time.Minute, func() error { return r.Node("new").Check(Initialised, InternalIPs(anIP...)) })
	r.Await("old", InternalIPs("192.0.2.2"))

	// The new watch works, and the VM whose deletion was missed is forgotten.
	r.vms.SetIPs("old", "192.0.2.3")
	r.Await("old", InternalIPs("192.0.2.3"))
	r.Register(Kubelet{Name: "deleted", UUID: someUUID})
	r.Await("deleted", Waiting, Problem("VMNotFound"))
}
