package machines

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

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

func pushImage(t *testing.T) {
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
	run(t, "make", "-C", Root(), "push", "REGISTRY="+registry, "ARCHES=amd64", "DIST="+t.TempDir())
}

func TestAPodBindsItsOwnNodeAndTheNodeFollowsItsDomain(t *testing.T) {
	needMachines(t)
	pki, err := libvirtd.NewPKI(hostIP)
	require.NoError(t, err)
	h := startHost(t, pki)
	l := startControlPlane(t, []string{nodeName},
		"--node-monitor-grace-period=20s", "--flex-volume-plugin-dir="+t.TempDir())
	api, err := url.Parse(l.Admin.Host)
	require.NoError(t, err)
	domain := h.boot(t, guest{
		name: "domain-7", uuid: domainUUID, hostname: nodeName, address: guestIP, apiPort: api.Port(),
	})
	pushImage(t)

	l.await("The kubelet has registered", Waiting, InternalIPs())
	l.Edit(nodeName, func(node *v1.Node) {
		metav1.SetMetaDataLabel(&node.ObjectMeta, "node-role.kubernetes.io/control-plane", "")
	})
	require.NoError(t, l.Objects.Create(t.Context(), &v1.Secret{
		ObjectMeta: InSystem("libvirt"),
		StringData: pki.ClientFiles(),
	}))
	// This is the README's command. The rest is for the certificates, and for a cluster with no kube-proxy.
	const cloudConfig = "provider: libvirt\nregion: lab\nhosts:\n- name: kvm1\n  uri: %s\n"
	inPod := WriteFile(t, "cloud.yaml",
		fmt.Sprintf(cloudConfig, "qemu+tls://"+hostIP+"/session?pkipath=/etc/hyperccm-secrets/libvirt"))
	l.helm("install", "hyperccm", chart, "--set", "image.registry="+registry, "--set-file", "cloudConfig.inline="+inPod,
		"--set", "credentialSecrets={libvirt}", "--set", "apiServer.host=127.0.0.1")

	node := l.await("The Pod has initialised its own Node", Initialised, InternalIPs(guestIP),
		readiness(v1.ConditionTrue), Problem(""))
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
	outside := fmt.Sprintf(cloudConfig, "qemu+unix:///session?socket="+h.Socket()) + "nodes: {confirmAfter: 1s}\n"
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
