package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

const (
	fenceOn         = quickNodes + "  fence: true\n  fenceAfter: 20s\n"
	fenceAnnotation = "hyperccm.io/fence"
	// fencePatience is for a busy machine, on which a late renewal of another Node's Lease starts the wait again.
	fencePatience = 100 * time.Second
)

func fenceAt(step string) Check {
	return func(n Node) string {
		if strings.Contains(n.Annotations[fenceAnnotation], `"step":"`+step+`"`) {
			return ""
		}
		return fmt.Sprintf("its fence is %q, want the step %s", n.Annotations[fenceAnnotation], step)
	}
}

func (r failoverRig) awaitFence(name string, checks ...Check) {
	r.t.Helper()
	EventuallyWithin(r.t, fencePatience, func() error { return r.Node(name).Check(checks...) })
}

// fencedProxmox returns the platform, on which the token may now power VMs.
func (r failoverRig) fencedProxmox() *estate.Proxmox {
	pve := r.vms.(*estate.Proxmox)
	pve.Grant("VM.PowerMgmt")
	return pve
}

func (r failoverRig) domain(name string, host int) (*golibvirt.Libvirt, golibvirt.Domain) {
	api := r.vms.(*estate.Libvirt).Daemons[host].API
	domain, err := api.DomainLookupByName(name)
	require.NoError(r.t, err)
	return api, domain
}

func TestAVMThatHangsIsLeftAloneUnlessFencingIsOn(t *testing.T) {
	r := newFailoverRig(t, "proxmox", "a", "b", "c")
	r.start(failoverOn)
	spare(t, r.Guest, "a")
	r.kubelets["a"].Silence()
	r.Await("a", Problem("KubeletSilent"), ProblemSays("set nodes.fence"))
	r.kubelets["a"].Resume()
	r.Await("a", Problem(""))
}

func TestAVMThatHangsIsFenced(t *testing.T) {
	t.Parallel()
	// Each case returns what tells one run of the VM "a" from the next. It is "" while the VM is off.
	proxmox := func(haState string) func(failoverRig) func() string {
		return func(r failoverRig) func() string {
			pve := r.fencedProxmox()
			pve.Edit(pve.Find("a"), func(g *pvesim.Guest) { g.HAState = haState })
			return func() string {
				guest, booted := pve.Guest(pve.Find("a"))
				if guest.Status == "stopped" || guest.HAState != haState {
					return ""
				}
				return booted.String()
			}
		}
	}
	for name, prepare := range map[string]func(failoverRig) (run func() string){
		"proxmox":    proxmox(""),
		"proxmox-HA": proxmox("started"),
		"vsphere": func(r failoverRig) func() string {
			vc := r.vms.(*estate.VSphere)
			vc.Grant("VirtualMachine.Interact.PowerOff", "VirtualMachine.Interact.PowerOn")
			return func() string {
				if vc.Power("a") != "poweredOn" {
					return ""
				}
				return fmt.Sprint(vc.VCenter.Calls("PowerOnVM_Task"))
			}
		},
		"libvirt": func(r failoverRig) func() string {
			return func() string {
				if _, domain := r.domain("a", 0); domain.ID > 0 {
					return fmt.Sprint(domain.ID)
				}
				return ""
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFailoverRig(t, strings.TrimSuffix(name, "-HA"), "a", "b", "c")
			run := prepare(r)
			ccm := r.start(fenceOn)
			r.PlayDatabase("a", "b")
			require.Equal(t, "a", r.AwaitDatabaseOff(""))
			oldRun := run()
			require.NotEmpty(t, oldRun)
			spare(t, r.Guest, "b", "c")
			r.WatchNodes(func(_, after *v1.Node) {
				if node := (Node{Node: after}); after != nil && node.HasTaint(v1.TaintNodeOutOfService) {
					assert.NotEqual(t, oldRun, run(), "the volume may move while the old run goes on")
					assert.NoError(t, node.Check(NotShutDown), "a machine manager would replace the VM")
				}
			})

			r.kubelets["a"].Silence()
			r.AwaitDatabaseOff("a")
			r.awaitFence("a", fenceAt("Done"), untainted)
			assert.NotContains(t, []string{"", oldRun}, run(), "the VM is started again")
			r.AwaitNormal("a", "Fencing", "silent for nodes.fenceAfter (20s)")
			r.AwaitNormal("a", "FenceEnded", "runs again")
			// A watch may show the VM running before the call that started it has returned.
			Eventually(t, func() error {
				return matches("^2$", fmt.Sprint(ccm.Metric("hyperccm_fence_calls_total", `"ok"`)))
			})
			r.kubelets["a"].Resume()
			r.Await("a", Problem(""))
		})
	}
}

func TestAFenceThatIsHeldSaysWhy(t *testing.T) {
	t.Parallel()
	const anyShare = fenceOn + "  fenceMaxSilentPercent: 100\n"
	awaitReasons := func(r failoverRig, ccm *Process, reasons map[string]string) {
		for name := range reasons {
			r.kubelets[name].Silence()
		}
		for name, reason := range reasons {
			r.awaitFence(name, Problem("FenceHeld"), ProblemSays(reason), untainted)
		}
		assert.Zero(r.t, ccm.Metric("hyperccm_fence_calls_total"))
	}
	t.Run("libvirt", func(t *testing.T) {
		r := newFailoverRig(t, "libvirt", "transient", "exempt", "etcd", "healthy")
		api, domain := r.domain("transient", 0)
		require.NoError(t, api.DomainUndefine(domain))
		r.Edit("exempt", func(n *v1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, "hyperccm.io/no-fence", "") })
		r.Edit("etcd", func(n *v1.Node) {
			metav1.SetMetaDataLabel(&n.ObjectMeta, "node-role.kubernetes.io/control-plane", "")
		})
		awaitReasons(r, r.start(anyShare), map[string]string{
			"transient": "is transient", "exempt": "hyperccm.io/no-fence", "etcd": "no quorum",
		})
	})
	t.Run("proxmox", func(t *testing.T) {
		r := newFailoverRig(t, "proxmox", "locked", "ha-error", "dry", "healthy")
		pve := r.fencedProxmox()
		pve.Edit(pve.Find("locked"), func(g *pvesim.Guest) { g.Lock = "backup" })
		pve.Edit(pve.Find("ha-error"), func(g *pvesim.Guest) { g.HAState = "error" })
		ccm := r.start(anyShare + "  fenceDryRun: true\n")
		r.kubelets["dry"].Silence()
		awaitReasons(r, ccm, map[string]string{"locked": `lock "backup"`, "ha-error": `HA state is "error"`})
		assert.Contains(t, r.AwaitWarning("dry", "WouldFence"), "would be powered off")
		r.Expect("dry", Annotation(fenceAnnotation, ""), untainted)
		assert.Zero(t, pve.Requests("/status/stop"))
	})
}

func TestTheNextLeaderFinishesAFenceOnce(t *testing.T) {
	r := newFailoverRig(t, "proxmox", "a", "b", "c")
	pve := r.fencedProxmox()
	// Each call to power the VM meets a leader that dies: at the first try before the call arrives, and then after.
	var mu sync.Mutex
	tries, done := map[string]int{}, map[string]int{}
	dying := make(chan string)
	pve.Break(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		command := path.Base(request.URL.Path)
		if request.Method != http.MethodPost {
			next.ServeHTTP(w, request)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		if tries[command]++; tries[command] > 1 {
			done[command]++
			next.ServeHTTP(httptest.NewRecorder(), request)
		}
		select {
		case dying <- command:
		case <-t.Context().Done():
		}
		_, _ = io.Copy(io.Discard, request.Body)
		<-request.Context().Done()
	})
	ccm := r.start(fenceOn)
	replaceLeader := func() {
		ccm.Kill()
		ccm = r.start(fenceOn)
		ccm.AwaitLog("Starting hyperccm")
	}
	replaceLeaderAt := func(command string) {
		var called string
		EventuallyWithin(t, fencePatience, func() error {
			select {
			case called = <-dying:
				return nil
			default:
				return fmt.Errorf("no call to %s the VM has come", command)
			}
		})
		require.Equal(t, command, called)
		replaceLeader()
	}
	r.PlayDatabase("a", "b")
	require.Equal(t, "a", r.AwaitDatabaseOff(""))
	// A volume that is slow to detach keeps the fence at the step FailingOver.
	slow := r.attachSlowVolume("a")

	r.kubelets["a"].Silence()
	replaceLeaderAt("stop")
	replaceLeaderAt("stop")
	r.awaitFence("a", fenceAt("FailingOver"), outOfService(true))
	replaceLeader()
	require.NoError(t, r.Objects.Delete(t.Context(), slow))
	replaceLeaderAt("start")
	assert.Equal(t, "b", r.AwaitDatabaseOff("a"))
	replaceLeaderAt("start")
	r.awaitFence("a", fenceAt("Done"), untainted)

	mu.Lock()
	defer mu.Unlock()
	assert.Equal(t, map[string]int{"stop": 1, "start": 1}, done)
}

func TestAFenceThatCannotWorkFailsAtStartAndInCheck(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ driver, nodes, says string }{
		"NoSuchPower": {"kubevirt", fenceOn, "nodes.fence: the driver kubevirt cannot power a VM off"},
		"NoPrivilege": {"proxmox", fenceOn, "grant VM.PowerMgmt"},
		"TooSoon":     {"proxmox", "nodes: {fence: true, fenceAfter: 19s}\n", "nodes.fenceAfter: .* at least 20s"},
		"NoFailover":  {"proxmox", "nodes: {fence: true, outOfService: false}\n", "remove this, or nodes.outOfService"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFailoverRig(t, c.driver)
			cloudConfig := r.vms.CloudConfig() + c.nodes
			output, code := inspect(t, r.Guest, cloudConfig, "check")
			assert.Regexp(t, c.says, output)
			require.Equal(t, 1, code)

			started, err := Command(t, "--cloud-config="+WriteFile(t, "c", cloudConfig), "--secure-port=0",
				"--kubeconfig="+r.KubeconfigFor("hyperccm")).CombinedOutput()
			assert.Regexp(t, c.says, string(started))
			assert.Error(t, err)
		})
	}
}
