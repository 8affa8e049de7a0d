package e2e

import (
	"encoding/pem"
	"fmt"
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

// freezer is a proxy for the guest's API server that holds some requests about Nodes until it is thawed.
type freezer struct {
	kubeconfig string
	thaw       func()
	// held has the name of each Node about which a request is waiting, or was.
	held sync.Map
}

func newFreezer(t *testing.T, guest *Guest, methods ...string) *freezer {
	target, err := url.Parse(guest.Admin.Host)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(guest.Admin))
	require.NoError(t, err)
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) {} // The caller has given up.

	thawed := make(chan struct{})
	f := &freezer{thaw: sync.OnceFunc(func() { close(thawed) })}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if folder, name := path.Split(r.URL.Path); folder == "/api/v1/nodes/" && slices.Contains(methods, r.Method) {
			f.held.Store(name, true)
			<-thawed
		}
		proxy.ServeHTTP(w, r)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	t.Cleanup(f.thaw)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	f.kubeconfig = WriteFile(t, "kubeconfig", Kubeconfig(server.URL, authority, guest.Token(t, metav1.NamespaceSystem, "hyperccm"), ""))
	return f
}

func TestAVMComesBackWhileTheAPIServerIsFrozen(t *testing.T) {
	t.Parallel()
	for at, methods := range map[string][]string{"AtTheRead": {http.MethodGet}, "AtTheWrite": {http.MethodPatch, http.MethodDelete}} {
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
			time.Sleep(time.Second) // The list lags.
			r.WatchNodes(func(_, node *v1.Node) {
				assert.False(t, node != nil && node.Name == "stopped" && Node{Node: node}.HasTaint(ShutdownTaint), "a running VM's Node was tainted")
			})

			// No poll comes to the rescue.
			api := newFreezer(t, r.Guest, methods...)
			cloudConfig := quickNodes + "  pollInterval: 1h\nclusters:\n" + r.pve.entry()
			r.Start(cloudConfig, append(quickFlags, "--kubeconfig="+api.kubeconfig)...)
			Eventually(t, func() error {
				_, stopped := api.held.Load("stopped")
				_, gone := api.held.Load("gone")
				return matches("true", fmt.Sprint(stopped && gone))
			})
			r.pve.SetStatus(100, "running")
			r.pve.Create(pvesim.Guest{VMID: 101, Host: "pve2", SMBIOS: "uuid=" + r.Node("gone").Record().UUID})
			// Any freeze that outlasts the evidence and the deadline of a write is like one of 30 s.
			time.Sleep(8 * time.Second)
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
		ccm := r.Start(r.vms.CloudConfig()+"nodes: {annotations: {"+owner+": "+name+"}}\n", "--leader-elect-lease-duration=12s", "--leader-elect-renew-deadline=10s")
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
	Eventually(t, func() error { return matches("true", fmt.Sprint(frozen.Exited())) })
	assert.Equal(t, version, r.Node("worker").ResourceVersion)
	assert.Contains(t, frozen.Log(), "cannot show that it still holds the leader lease", "it did try")
}
