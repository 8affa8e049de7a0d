package machines

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

const (
	nodeName   = "cp-1"
	domainUUID = "7cdc1f83-5a0e-4b7d-9c11-0123456789ab"
	guestIP    = "10.0.2.15"
	registry   = hostIP + ":5000"
)

var chart = filepath.Join(Root(), "charts", "hyperccm")

// slowly polls seldom, because the emulated guest needs the CPU more.
var slowly = Poll{Limit: patience, Tick: time.Second}

// lab is a control plane whose Nodes are real guests.
type lab struct {
	*Guest
	t *testing.T
}

// startControlPlane lets in the kubelets of these Nodes. Each has its name as its token.
func startControlPlane(t *testing.T, nodes []string, controllerFlags ...string) lab {
	var rows string
	for _, name := range nodes {
		rows += fmt.Sprintf("%[1]s,system:node:%[1]s,%[1]s,system:nodes\n", name)
	}
	tokens := WriteFile(t, "tokens.csv", rows)
	cluster, err := StartClusterWith(func(server *envtest.APIServer) {
		// The API server must have the kubelet's version.
		server.Path = Kubernetes("kube-apiserver")
		server.Configure().Disable("disable-admission-plugins").Set("token-auth-file", tokens).Set("authorization-mode",
			"Node,RBAC")
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Stop()) })
	cluster.RunControllers(t, "*", append(controllerFlags, "--cloud-provider=external",
		"--root-ca-file="+WriteFile(t, "ca.pem", string(cluster.Admin.CAData)))...)
	cluster.RunComponent(t, Kubernetes("kube-scheduler"))
	return lab{Guest: NewBareGuest(t, cluster), t: t}
}

func (l lab) await(step string, checks ...Check) Node {
	l.t.Helper()
	return l.awaitNode(nodeName, step, checks...)
}

// awaitNode is Await with the patience that a real guest needs, and for a Node that may not be there yet.
func (l lab) awaitNode(name, step string, checks ...Check) (node Node) {
	l.t.Helper()
	began := time.Now()
	slowly.Eventually(l.t, func() (err error) {
		if node.Node, err = l.Client.CoreV1().Nodes().Get(l.t.Context(), name, metav1.GetOptions{}); err != nil {
			return err
		}
		return node.Check(checks...)
	})
	l.t.Logf("%s, after %.0f s", step, time.Since(began).Seconds())
	return node
}

func readiness(want v1.ConditionStatus) Check {
	return func(node Node) string {
		if node.HasCondition(v1.NodeReady, want) {
			return ""
		}
		return "Ready is not " + string(want)
	}
}

// asAdmin runs a program with the admin's kubeconfig.
func (l lab) asAdmin(program string, args ...string) (string, error) {
	command := exec.CommandContext(l.t.Context(), program, args...)
	command.Env = []string{"HOME=" + l.t.TempDir(), "KUBECONFIG=" + WriteFile(l.t, "kubeconfig", l.AdminKubeconfig())}
	output, err := command.CombinedOutput()
	return string(output), err
}

func (l lab) helm(args ...string) {
	l.t.Helper()
	output, err := l.asAdmin(filepath.Join(Root(), "bin", "helm"), append(args, "--namespace", "kube-system")...)
	require.NoError(l.t, err, output)
}

func startRegistry(t *testing.T) {
	Serve(t, "docker-registry", "serve", WriteFile(t, "registry.yaml",
		fmt.Sprintf("version: 0.1\nlog: {level: warn}\n"+
			"storage: {filesystem: {rootdirectory: %q}}\nhttp: {addr: ':5000'}\n", t.TempDir())))
	Eventually(t, func() error {
		connection, err := new(net.Dialer).DialContext(t.Context(), "tcp", registry)
		if err != nil {
			return err
		}
		return connection.Close()
	})
}

// followQuickStart runs the commands of the page, and returns the domain of the cluster's one Node.
func followQuickStart(t *testing.T, h host, pki *libvirtd.PKI) (l lab, domain golibvirt.Domain, cloudConfig string) {
	page, root := OpenPage(t, "quickstart/libvirt.md"), newKubeadmRoot(t)
	for name, content := range pki.ClientFiles() {
		page.Write(name, content)
	}
	flags := filepath.Join(page.Dir, "kubelet")
	page.Fill = []string{
		"registry.example.com", registry, "kvm1.example.com/system", hostIP + "/session", "/etc/default/kubelet", flags,
		// The guest is emulated, and far slower than a real one.
		"--wait", "--wait --timeout=" + patience.String(),
	}
	page.Functions = kubeadmFunction + `make() { command make -C "$REPOSITORY" "$@" ARCHES=amd64 DIST="$PWD/dist"; }`
	page.Env = []string{"KUBEADM_ROOT=" + string(root), "GOBIN=" + filepath.Join(page.Dir, "bin")}
	// The page has a home of its own, where Go would find no cache.
	for _, name := range []string{"GOCACHE", "GOPATH", "GOMODCACHE", "GOFLAGS", "GOENV"} {
		page.Env = append(page.Env, name+"="+strings.TrimSpace(run(t, "go", "env", name)))
	}
	follow := func(words string) string { return page.RunNext(words, func() {}) }

	follow("kubeadm init")
	l = root.start(t)
	domain = h.boot(t, guest{
		name: "domain-7", uuid: domainUUID, hostname: nodeName, address: guestIP, apiPort: "6443",
		files: map[string]string{"/etc/default/kubelet": flags, "/etc/kubeconfig": root.path("kubelet.conf")},
	})
	startRegistry(t)
	l.await("The kubelet has registered", Waiting, InternalIPs())
	root.phase(t, "mark-control-plane")

	page.PointAt(l.Cluster)
	follow("helm install")
	l.await("The Pod has initialised its own Node", Initialised, InternalIPs(guestIP), readiness(v1.ConditionTrue))
	assert.Regexp(t, nodeName+` .* kvm1 .*`+guestIP+` +libvirt://`, follow("hyperccm check"))
	return l, domain, filepath.Join(page.Dir, "cloud.yaml")
}

func TestAPodBindsItsOwnNodeAndTheNodeFollowsItsDomain(t *testing.T) {
	needMachines(t)
	pki, err := libvirtd.NewPKI(hostIP)
	require.NoError(t, err)
	h := startHost(t, pki)
	l, domain, inPod := followQuickStart(t, h, pki)

	node := l.await("The Node has no problem", Problem(""))
	assert.Equal(t, "libvirt://"+domainUUID, node.Spec.ProviderID)
	record := Record{
		Backend: "libvirt", Scope: "libvirt", ID: domainUUID, Name: "domain-7", UUID: domainUUID, Rule: "uuid",
	}
	assert.Equal(t, record, node.Record())
	assert.NoError(t, node.Check(Label(v1.LabelTopologyRegion, "lab"), Label(v1.LabelTopologyZone, "kvm1"),
		ExternalIPs()))

	l.tryUpgrades(inPod)

	// A Pod on the guest could not see the guest stop.
	l.helm("uninstall", "hyperccm")
	l.Guest = NewLastGuest(t, l.Cluster)
	outside := "provider: libvirt\nregion: lab\nnodes: {confirmAfter: 1s}\n" +
		"hosts: [{name: kvm1, uri: 'qemu+unix:///session?socket=" + h.Socket() + "'}]\n"
	ccm := l.Start(outside, "--leader-elect=false")
	ccm.AwaitLog("Read the platform")

	require.NoError(t, h.API.DomainSuspend(domain))
	l.await("The paused guest's kubelet is silent", readiness(v1.ConditionUnknown))
	l.Hold(5*time.Second, NotShutDown, nodeName)
	l.await("The Node says that its VM is suspended", Problem("VMSuspended"))
	output, err := Command(t, "nodes",
		"--cloud-config="+WriteFile(t, "cloud.yaml", outside),
		"--kubeconfig="+l.KubeconfigFor("hyperccm")).CombinedOutput()
	require.Error(t, err, "a Node with a problem fails the command")
	assert.Regexp(t, nodeName+` .* Suspended +keep +VMSuspended`, string(output))

	require.NoError(t, h.API.DomainDestroy(domain))
	l.await("The Node of the domain that is off has the taint", ShutDown)
	require.NoError(t, h.API.DomainCreate(domain))
	l.await("The taint has gone", NotShutDown)
	l.await("The Node is Ready again", readiness(v1.ConditionTrue), InternalIPs(guestIP))

	require.NoError(t, h.Remove(domain))
	EventuallyWithin(t, patience, func() error {
		_, err := l.Client.CoreV1().Nodes().Get(t.Context(), nodeName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(errors.New("the Node of the undefined domain is still there"), err)
	})
}
