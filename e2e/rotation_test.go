package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

// volume is a mounted Secret, which the kubelet updates by swapping one symlink.
type volume struct {
	t   *testing.T
	dir string
}

func (v volume) path(name string) string { return filepath.Join(v.dir, name) }

func (v volume) write(files map[string]string) {
	version := ".." + rand.Text()
	require.NoError(v.t, os.Mkdir(v.path(version), 0o700))
	for name, content := range files {
		require.NoError(v.t, os.WriteFile(v.path(version+"/"+name), []byte(content), 0o600))
	}
	require.NoError(v.t, os.Symlink(version, v.path("..data_tmp")))
	require.NoError(v.t, os.Rename(v.path("..data_tmp"), v.path("..data")))
	for name := range files {
		if err := os.Symlink("..data/"+name, v.path(name)); !os.IsExist(err) {
			require.NoError(v.t, err)
		}
	}
}

func awaitNotInForce(t *testing.T, ccm *Process, reason string, want bool) {
	t.Helper()
	Eventually(t, func() error {
		return matches(fmt.Sprint(want), fmt.Sprint(ccm.Metric("hyperccm_config_not_in_force", reason) > 0))
	})
}

func TestCredentialsAreRevokedAndReplacedUnderLoad(t *testing.T) {
	r := newEstateRig(t)
	secret := volume{t, t.TempDir()}
	kubeVirt, proxmox := r.Estate["kubevirt"].(*estate.KubeVirt), r.Estate["proxmox"].(*estate.Proxmox)
	// Two backends have their credentials in the cloud-config, and two in files that it names.
	files := func() map[string]string {
		intoFiles := strings.NewReplacer(
			"token: "+kubeVirt.Token, "tokenFile: "+secret.path("token"),
			"token_secret: "+proxmox.Secret, "token_secret_file: "+secret.path("secret"),
		)
		return map[string]string{
			"token":        kubeVirt.Token + "\n",
			"secret":       proxmox.Secret + "\n",
			"cloud-config": quickEstate + intoFiles.Replace(r.CloudConfig()),
		}
	}
	secret.write(files())
	file := secret.path("cloud-config")
	ccm := r.Run(Binary(), append(quickFlags, "--cloud-config="+file, "--kubeconfig="+r.KubeconfigFor("hyperccm"))...)

	// Every Node falls silent, so that each is judged again and again.
	var names []string
	grow := func() {
		for _, driver := range estate.Drivers {
			name := fmt.Sprint(driver, "-", len(names))
			r.add(driver, name)
			r.SetReady(false, name)
			names = append(names, name)
		}
	}
	allWell := func() {
		t.Helper()
		for _, name := range names {
			r.Await(name, Initialised, HasIP, NotShutDown, Problem(""))
		}
	}
	grow()
	allWell()

	old := files()
	for _, platform := range r.Estate {
		platform.Revoke()
		grow()
	}
	for _, name := range names[:len(estate.Drivers)] {
		r.Await(name, Problem("PlatformUnreadable"))
	}
	r.Hold(settle, NotShutDown, names...)
	secret.write(files())
	grow()
	allWell()

	// Neither a file that is broken nor credentials that do not work replace what does.
	// A token in a file of its own still rotates.
	proxmox.Revoke()
	broken := files()
	broken["cloud-config"] += "\t- oops"
	secret.write(broken)
	ccm.AwaitLog("the line is indented with a tab")
	awaitNotInForce(t, ccm, "Invalid", true)
	grow()
	allWell()
	reloads := strings.Count(ccm.Log(), "Reloaded the credentials")
	secret.write(old)
	awaitNotInForce(t, ccm, "CredentialsUnproven", true)
	for _, platform := range r.Estate {
		platform.Break(nil) // That cuts the watches.
	}
	grow()
	allWell()
	assert.Equal(t, reloads, strings.Count(ccm.Log(), "Reloaded the credentials"))

	moved := files()
	edits := strings.NewReplacer("300ms", "1s", "resourceGroup: "+estate.AzureGroup, "resourceGroup: other")
	moved["cloud-config"] = edits.Replace(moved["cloud-config"])
	secret.write(moved)
	awaitNotInForce(t, ccm, "NeedsRestart", true)
	assert.Regexp(t, `need a restart.*backends\[0\].nodes.confirmAfter.*the place of backend azure`, ccm.Log())
	secret.write(files())
	awaitNotInForce(t, ccm, "", false)

	assert.False(t, ccm.Exited())
	for _, text := range []string{old["secret"], proxmox.Secret, kubeVirt.Token} {
		assert.NotContains(t, ccm.Log(), strings.TrimSpace(text))
	}
}

func TestOnSIGTERMTheLeaderStopsWritingAndGivesUpItsLease(t *testing.T) {
	r := newKubeVirtServiceRig(t)
	// A lease that ran out by itself would outlast the test.
	start := func() *Process {
		return r.Start(r.vms.CloudConfig(), "--leader-elect-lease-duration=10m", "--leader-elect-renew-deadline=5m")
	}
	holder := func() string {
		lease := &coordinationv1.Lease{ObjectMeta: InSystem("cloud-controller-manager")}
		return *await(t, r.Objects, lease, func(*coordinationv1.Lease) bool { return true }).Spec.HolderIdentity
	}
	leader := start()
	first := holder()
	bystander := start()
	bystander.AwaitLog("ttempting to acquire leader lease")
	bystander.Stop()
	assert.Equal(t, first, holder(), "a replica that stands by leaves the lease alone")

	// The successor must not start while a write of the leader's is under way.
	successor := start()
	writing, finished := make(chan struct{}), make(chan string, 1)
	r.vms.Break(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if request.Method == http.MethodPost {
			select {
			case writing <- struct{}{}:
				// The platform is slow over this write, which leaves the leader the time to give up its lease too soon.
				Elapse(t.Context(), time.Second)
				finished <- holder()
			default:
			}
		}
		next.ServeHTTP(w, request)
	})
	go r.expose("web", nil)
	<-writing
	leader.Stop()
	assert.Equal(t, first, <-finished)
	r.awaitObjects(1)

	r.vms.Create(kubevirtsim.Machine{Name: "worker", IPs: anIP})
	r.Register(Kubelet{Name: "worker"})
	r.Await("worker", Initialised)
	successor.AwaitLog("Bound Node to VM")
}
