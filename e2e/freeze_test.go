package e2e

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

// proxyAPI starts a proxy for the guest's API server, and returns the path of a kubeconfig that leads through it.
// Each request is passed on when before has returned.
func proxyAPI(t *testing.T, guest *Guest, before func(*http.Request)) (kubeconfig string) {
	target, err := url.Parse(guest.Admin.Host)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(guest.Admin))
	require.NoError(t, err)
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) {} // The caller has given up.

	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		before(r)
		proxy.ServeHTTP(w, r)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	token := guest.Token(t, metav1.NamespaceSystem, "hyperccm")
	return WriteFile(t, "kubeconfig", Kubeconfig(server.URL, authority, token, ""))
}

// freezer is a proxy for the guest's API server that holds some requests about Nodes until it is thawed.
type freezer struct {
	kubeconfig string
	thaw       func()
	// held has the name of each Node about which a request is waiting, or was.
	held sync.Map
}

func newFreezer(t *testing.T, guest *Guest, methods ...string) *freezer {
	thawed := make(chan struct{})
	f := &freezer{thaw: sync.OnceFunc(func() { close(thawed) })}
	f.kubeconfig = proxyAPI(t, guest, func(r *http.Request) {
		folder, name := path.Split(r.URL.Path)
		if folder == "/api/v1/nodes/" && slices.Contains(methods, r.Method) {
			f.held.Store(name, true)
			<-thawed
		}
	})
	t.Cleanup(f.thaw)
	return f
}

func (f *freezer) awaitHeld(t *testing.T, node string) {
	t.Helper()
	Until(t, "a request about "+node+" is held", func() bool {
		_, held := f.held.Load(node)
		return held
	})
}

func TestAVMComesBackWhileTheAPIServerIsFrozen(t *testing.T) {
	t.Parallel()
	frozenMethods := map[string][]string{
		"AtTheRead": {http.MethodGet}, "AtTheWrite": {http.MethodPatch, http.MethodDelete},
	}
	for at, methods := range frozenMethods {
		t.Run(at, func(t *testing.T) {
			r := newProxmoxRig(t, 9)
			first := r.start("")
			all := []string{"stopped", "gone", "stays-stopped", "stays-gone"}
			r.join(all...)
			first.Stop()
			r.SetReady(false, all...)
			for vmid := 100; vmid < 104; vmid += 2 {
				r.pve.SetStatus(vmid, "stopped")
				r.pve.Delete(vmid + 1)
			}
			r.pve.AwaitStatistics() // The first list must show the VMs as they now are.
			r.WatchNodes(func(_, node *v1.Node) {
				assert.False(t, node != nil && node.Name == "stopped" && Node{Node: node}.HasTaint(ShutdownTaint),
					"a running VM's Node was tainted")
			})

			// The poll interval is an hour, so no list can show hyperccm that the VMs are back.
			api := newFreezer(t, r.Guest, methods...)
			cloudConfig := quickNodes + "  pollInterval: 1h\nclusters:\n" + r.pve.entry()
			r.Start(cloudConfig, append(quickFlags, "--kubeconfig="+api.kubeconfig)...)
			api.awaitHeld(t, "stopped")
			api.awaitHeld(t, "gone")
			r.pve.SetStatus(100, "running")
			r.pve.Create(pvesim.Guest{VMID: 101, Host: "pve2", SMBIOS: "uuid=" + r.Node("gone").Record().UUID})
			// The length of the freeze is the fault. It outlasts the evidence and the deadline of a write,
			// so a longer one would change nothing.
			Elapse(t.Context(), 8*time.Second)
			api.thaw()

			r.Await("stays-stopped", ShutDown)
			r.AwaitDeleted("stays-gone")
			r.Hold(settle, NotShutDown, "stopped", "gone")
		})
	}
}

func TestALeaderThatWasFrozenPastItsLeaseWritesNothing(t *testing.T) {
	r := newKubeVirtRig(t)
	// Each replica wants its own name on the Node, so each would undo what the other writes.
	const owner = "example.com/written-by"
	start := func(name string) *Process {
		ccm := r.Start(r.vms.CloudConfig()+"nodes: {annotations: {"+owner+": "+name+"}}\n",
			"--leader-elect-lease-duration=12s", "--leader-elect-renew-deadline=10s")
		t.Cleanup(ccm.Kill)
		return ccm
	}
	frozen := start("frozen")
	r.join("worker")
	r.Await("worker", Annotation(owner, "frozen"))
	resume := frozen.Freeze()
	start("successor")
	version := r.Await("worker", Annotation(owner, "successor")).ResourceVersion

	resume()
	Until(t, "the frozen leader has ended", frozen.Exited)
	assert.Equal(t, version, r.Node("worker").ResourceVersion)
	assert.Contains(t, frozen.Log(), "cannot show that it still holds the leader lease", "it did try")
}
