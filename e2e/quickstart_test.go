package e2e

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

// `make test-machines` follows the quick start for libvirt, and there `make` really builds and pushes the image.
const missingPrograms = `
make() { command make --dry-run -C "$REPOSITORY" "$@" >/dev/null; }
talosctl() { :; }
az() { :; }
`

const noUUID = "00000000-0000-0000-0000-000000000000"

// reader follows a page on a new cluster, which has nothing of hyperccm's yet.
type reader struct {
	*Page
	*Guest
	t *testing.T

	// hosting and namespace say where the chart is installed.
	hosting   *Cluster
	namespace string
	// prepare may stand in for what only a real Pod has.
	prepare func(root string, pod v1.PodSpec)
	ccm     *Process
}

func newReader(t *testing.T, page string) *reader {
	t.Parallel()
	cluster := newCluster(t)
	r := &reader{
		Page: OpenPage(t, page), Guest: NewBareGuest(t, cluster), t: t,
		hosting: cluster, namespace: metav1.NamespaceSystem, prepare: func(string, v1.PodSpec) {},
	}
	r.Functions = missingPrograms
	r.fill("registry.example.com", "localhost")
	r.PointAt(cluster)
	return r
}

func (r *reader) fill(pairs ...string) { r.Fill = append(r.Fill, pairs...) }

func newCluster(t *testing.T) *Cluster {
	cluster, err := StartCluster()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Stop()) })
	return cluster
}

func needKubectl(t *testing.T) {
	if _, err := os.Stat(Kubernetes("kubectl")); err != nil {
		t.Skip("needs kubectl, which `make kubernetes` installs")
	}
}

// follow runs the page's next block, and meanwhile the Pod of each Deployment that it installs.
func (r *reader) follow(words string) string {
	r.t.Helper()
	return r.RunNext(words, r.playPod)
}

// playPod plays the Deployment controller and the kubelet.
func (r *reader) playPod() {
	deployments := r.hosting.Client.AppsV1().Deployments(r.namespace)
	list, err := deployments.List(r.t.Context(), metav1.ListOptions{})
	require.NoError(r.t, err)
	for _, deployment := range list.Items {
		if deployment.Status.ObservedGeneration == deployment.Generation {
			continue
		}
		if r.ccm != nil {
			r.ccm.Stop()
		}
		pod := deployment.Spec.Template.Spec
		root, args := mountIn(r.t, r.hosting, r.namespace, pod)
		r.prepare(root, pod)
		if r.hosting == r.Cluster {
			args = append(args, "--kubeconfig="+r.KubeconfigFor(pod.ServiceAccountName))
		}
		r.ccm = r.Run(Binary(), args...)
		Eventually(r.t, func() error { _, err := r.ccm.Get("/readyz", ""); return err })
		r.ccm.AwaitLog("Read the platform")
		deployment.Status = appsv1.DeploymentStatus{
			ObservedGeneration: deployment.Generation,
			Replicas:           1, UpdatedReplicas: 1, ReadyReplicas: 1, AvailableReplicas: 1,
			Conditions: []appsv1.DeploymentCondition{
				{Type: appsv1.DeploymentAvailable, Status: v1.ConditionTrue},
				{Type: appsv1.DeploymentProgressing, Status: v1.ConditionTrue, Reason: "NewReplicaSetAvailable"},
			},
		}
		_, err = deployments.UpdateStatus(r.t.Context(), &deployment, metav1.UpdateOptions{})
		require.NoError(r.t, err)
	}
}

// joinOn makes a VM, and registers a Node that only its UUID gives away.
func (r *reader) joinOn(platform estate.VMs, name string) {
	id := uuid.NewString()
	platform.Create(estate.Machine{Name: "vm-" + name, UUID: id, IPs: anIP})
	r.Register(Kubelet{Name: name, UUID: id, NodeIP: anIP[0]})
}

func (r *reader) itWorked(providerID string) {
	r.t.Helper()
	r.Await("worker", Initialised, Recorded)
	assert.Regexp(r.t, `(?m)^worker .* `+providerID, r.follow("hyperccm nodes"))
	assert.NotRegexp(r.t, "forbidden|grant hyperccm", r.ccm.Log())
}

func (r *reader) withProxmox() *estate.Proxmox {
	pve := estate.New(r.t, "proxmox", r.Guest, nil, 0).(*estate.Proxmox)
	r.Write("pve-root-ca.pem", string(pve.Authority()))
	r.fill("https://pve1.example.com:8006", pve.URL(pve.HostName(0)),
		"hyperccm@pve!ccm", estate.ProxmoxToken, "token_secret: "+noUUID, "token_secret: "+pve.Secret)
	return pve
}

// withVSphere takes the indentation of the page's thumbprint, to put the port beside it.
func (r *reader) withVSphere(indent string) *estate.VSphere {
	vc := estate.NewVSphere(r.t)
	example := strings.Repeat(":00:11:22:33:44:55:66:77:88:99:AA:BB:CC:DD:EE:FF", 2)[1:]
	r.fill("vcenter.example.com", vc.Address().Addr().String(), "the-password", vc.Password(),
		example, fmt.Sprintf("%s\n%sport: %d", vc.Thumbprint(), indent, vc.Address().Port()))
	return vc
}

func TestQuickStartForTalos(t *testing.T) {
	r := newReader(t, "quickstart/talos.md")
	pve := r.withProxmox()
	r.follow("talosctl gen config")
	r.joinOn(pve, "worker")
	r.follow("helm install")
	r.itWorked("proxmox://lab/100")
}

func TestQuickStartForVSphere(t *testing.T) {
	needKubectl(t)
	r := newReader(t, "quickstart/vsphere.md")
	r.joinOn(r.withVSphere("    "), "worker")
	r.follow("helm install")
	r.itWorked("vsphere://")
}

func TestQuickStartForAzure(t *testing.T) {
	r := newReader(t, "quickstart/azure.md")
	azure := estate.New(t, "azure", r.Guest, nil, 0).(*estate.Azure)
	r.Page.Env = append(r.Page.Env, r.Guest.Env...)
	// The endpoint comes with the subscription, without which the cloud-config would lead nowhere.
	r.fill("subscriptionId: "+noUUID, "subscriptionId: "+armsim.Subscription+"\nresourceManagerEndpoint: "+azure.URL(),
		"tenantId: "+noUUID, "tenantId: "+armsim.Tenant, "aadClientId: "+noUUID, "aadClientId: "+armsim.ClientID,
		"the-password", fmt.Sprintf("%q", armsim.Secret), "resourceGroup: demo", "resourceGroup: "+estate.AzureGroup)
	r.Page.Env = append(r.Page.Env, "HTTPS_PROXY=127.0.0.1:1") // Loopback is exempt, so only a slip would go there.
	r.follow("az ad sp")
	r.joinOn(azure, "worker")
	r.follow("helm install")
	r.itWorked("azure://")
}

func TestQuickStartForKubeVirt(t *testing.T) {
	r := newReader(t, "quickstart/kubevirt.md")
	infra, err := kubevirtCluster()
	require.NoError(t, err)
	vms := newNamespace(t)
	id := vms.Create(kubevirtsim.Machine{Name: "demo-worker-1", IPs: anIP, Host: vms.AddHost("a", "west")}).UUID
	vms.EditVMI("demo-worker-1", func(vmi *virtv1.VirtualMachineInstance) {
		vmi.Labels = map[string]string{capi + "cluster-name": "demo"}
	})
	r.fill("tenant-a", vms.Name)
	r.follow("make install")
	worked := `(?m)^worker .*demo-worker-1`

	require.NoError(t, infra.Objects.Create(t.Context(), &v1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: vms.Name, Name: "demo-kubeconfig"},
		StringData: map[string]string{"value": r.AdminKubeconfig()},
	}))
	r.PointAt(infra)
	r.hosting, r.namespace = infra, vms.Name
	r.prepare = func(root string, pod v1.PodSpec) {
		own := Kubeconfig(vms.URL(), vms.Authority(), infra.Token(t, vms.Name, pod.ServiceAccountName), vms.Name)
		path := root + "/etc/hyperccm/cloud-config"
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, fmt.Appendf(text, "kubeconfig: %q\n", own), 0o600))
	}
	r.Register(Kubelet{Name: "worker", UUID: id})
	assert.Regexp(t, worked, r.follow("helm install demo"))
	assert.Equal(t, "kubevirt://demo-worker-1", r.Await("worker", Initialised).Spec.ProviderID)

	r.ccm.Stop()
	require.NoError(t, r.Objects.DeleteAllOf(t.Context(), &v1.Node{}))
	r.PointAt(r.Cluster)
	r.hosting, r.namespace, r.prepare = r.Cluster, metav1.NamespaceSystem, func(string, v1.PodSpec) {}
	r.Write("infra.kubeconfig", vms.Kubeconfig())
	r.Register(Kubelet{Name: "worker", UUID: id})
	assert.Regexp(t, worked, r.follow("helm install hyperccm"))
	r.Await("worker", Initialised)
}

func TestQuickStartForRKE2(t *testing.T) {
	r := newReader(t, "quickstart/rke2.md")
	pve := r.withProxmox()
	r.Write("cloud.yaml", pve.CloudConfig()+failoverOn)
	r.Write("dist/hyperccm-0-image.tar", "")
	r.fill(" /var/lib/rancher", " "+r.Dir)
	r.follow("manifests/hyperccm.yaml")
	r.joinOn(pve, "worker")

	printed, err := os.ReadFile(filepath.Join(r.Dir, "rke2", "server", "manifests", "hyperccm.yaml"))
	require.NoError(t, err)
	chart, values := asHelmController(t, printed)
	install(t, r.Cluster, chart, values...)
	r.playPod()

	chart, values = asHelmController(t, []byte(r.follow("--host-path")))
	rendered, err := helmTemplate(t, "hyperccm", chart, values...)
	require.NoError(t, err, rendered)
	assert.Contains(t, rendered, "/var/lib/rancher/rke2/etc/config-files/cloud-provider-config")
	assert.Contains(t, rendered, "volumeattachments")
	r.itWorked("proxmox://lab/100")
}

// asHelmController returns the arguments with which RKE2 gives a manifest of `hyperccm helmchart` to Helm.
func asHelmController(t *testing.T, manifest []byte) (chart string, values []string) {
	first, second, _ := strings.Cut(string(manifest), "\n---\n")
	var object struct {
		Spec struct {
			Bootstrap                   bool
			ChartContent, ValuesContent string
			ValuesSecrets               []struct {
				Name string
				Keys []string
			}
		}
	}
	var secret v1.Secret
	require.NoError(t, utilyaml.Unmarshal([]byte(first), &object))
	require.NoError(t, utilyaml.UnmarshalStrict([]byte(second), &secret))
	assert.True(t, object.Spec.Bootstrap)
	values = []string{"--values=" + WriteFile(t, "v", object.Spec.ValuesContent)}
	for _, named := range object.Spec.ValuesSecrets {
		require.Equal(t, "Secret kube-system/"+named.Name, secret.Kind+" "+secret.Namespace+"/"+secret.Name)
		for _, key := range named.Keys {
			values = append(values, "--values="+WriteFile(t, "v", string(secret.Data[key])))
		}
	}
	archive, err := base64.StdEncoding.DecodeString(object.Spec.ChartContent)
	require.NoError(t, err)
	return WriteFile(t, "chart.tgz", string(archive)), values
}
