// Package kubevirtsim stands in for KubeVirt. The API server and its RBAC are
// real; this package plays virt-controller and virt-handler by writing VMs and
// VMIs as they would, and virt-api by answering guestosinfo.
package kubevirtsim

import (
	"errors"
	"strings"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	virtclient "kubevirt.io/client-go/kubevirt/typed/core/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// These are the rights that cloud-provider-kubevirt's Role and ClusterRole grant, and
// the right to ask the guest agent, which they do not grant.
var (
	PeerRole = []rbacv1.PolicyRule{
		harness.Rule("get list watch", "kubevirt.io", "virtualmachines"),
		harness.Rule("get list watch update", "kubevirt.io", "virtualmachineinstances"),
		harness.Rule("get list watch", "", "pods"),
		harness.Rule("*", "", "services"),
	}
	ReadHosts = harness.Rule("get", "", "nodes")
	AskGuests = harness.Rule("get", "subresources.kubevirt.io", "virtualmachineinstances/guestosinfo")
)

// HarvesterRole is the part of harvesterhci.io:cloudprovider that hyperccm uses, as
// it was before v1.3.0 added AskGuests.
var HarvesterRole = []rbacv1.PolicyRule{
	harness.Rule("get list watch", "kubevirt.io", "virtualmachines virtualmachineinstances"),
	harness.Rule("get list watch", "", "pods"),
	harness.Rule("get list watch create update delete", "loadbalancer.harvesterhci.io", "loadbalancers"),
}

// CRDs returns schemaless CRDs. As in KubeVirt, only the VM has a status subresource.
func CRDs() []*apiextensionsv1.CustomResourceDefinition {
	vms := CRD("kubevirt.io", "v1", "VirtualMachine", "vm")
	vms.Spec.Versions[0].Subresources = &apiextensionsv1.CustomResourceSubresources{
		Status: &apiextensionsv1.CustomResourceSubresourceStatus{},
	}
	return []*apiextensionsv1.CustomResourceDefinition{
		vms, CRD("kubevirt.io", "v1", "VirtualMachineInstance", "vmi"),
		CRD("loadbalancer.harvesterhci.io", "v1beta1", "LoadBalancer", "lb"),
	}
}

// CRD returns a namespaced CRD that accepts any content.
func CRD(group, version, kind, shortName string) *apiextensionsv1.CustomResourceDefinition {
	plural := strings.ToLower(kind) + "s"
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group,
			Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{
				Kind: kind, Plural: plural, ShortNames: []string{shortName},
			},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: version, Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{
					OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
						Type: "object", XPreserveUnknownFields: ptr.To(true),
					},
				},
			}},
		},
	}
}

// Namespace is one tenant of a KubeVirt cluster, with an account for its CCM.
type Namespace struct {
	Name string
	// Token authenticates the CCM's account.
	Token string
	// Front is the proxy through which the CCM reaches the API server.
	*Front

	t       harness.T
	cluster *harness.Cluster
	account string
	vms     virtclient.VirtualMachineInterface
	vmis    virtclient.VirtualMachineInstanceInterface
}

// NewNamespace creates a namespace whose account has these rights in it.
func NewNamespace(t harness.T, cluster *harness.Cluster, rights ...rbacv1.PolicyRule) *Namespace {
	t.Helper()
	return NewNamedNamespace(t, cluster, "tenant-"+rand.String(5), rights...)
}

// NewNamedNamespace is NewNamespace for a test that needs one name in two clusters.
func NewNamedNamespace(t harness.T, cluster *harness.Cluster, name string, rights ...rbacv1.PolicyRule) *Namespace {
	t.Helper()
	require.NoError(t, cluster.Objects.Create(t.Context(), &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	client := virtclient.NewForConfigOrDie(cluster.Admin)
	n := &Namespace{
		Name: name, t: t, cluster: cluster, account: cluster.NewAccount(t, name),
		vms: client.VirtualMachines(name), vmis: client.VirtualMachineInstances(name),
	}
	n.Token = cluster.Token(t, name, n.account)
	n.Front = newFront(t, cluster, client)
	n.Grant(name, rights...)
	return n
}

// Grant gives the account rights in a namespace or, with "", in the whole cluster.
func (n *Namespace) Grant(where string, rights ...rbacv1.PolicyRule) {
	n.t.Helper()
	n.cluster.Grant(n.t, n.Name, n.account, where, rights...)
}

// Elsewhere returns the same namespace behind another address.
func (n *Namespace) Elsewhere() *Namespace {
	other := *n
	other.Front = newFront(n.t, n.cluster, n.admin)
	return &other
}

// Revoke makes the account anew, which voids its token, and returns once that is refused.
func (n *Namespace) Revoke() {
	n.t.Helper()
	account := &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, Name: n.account}}
	require.NoError(n.t, n.cluster.Objects.Delete(n.t.Context(), account))
	require.NoError(n.t, n.cluster.Objects.Create(n.t.Context(), account))
	old := rest.AnonymousClientConfig(n.cluster.Admin)
	old.BearerToken = n.Token
	// The API server remembers a good token for some seconds.
	harness.Eventually(n.t, func() error {
		vms := virtclient.NewForConfigOrDie(old).VirtualMachines(n.Name)
		if _, err := vms.List(n.t.Context(), metav1.ListOptions{Limit: 1}); !apierrors.IsUnauthorized(err) {
			return errors.New("the old token is still taken")
		}
		return nil
	})
	n.Token = n.cluster.Token(n.t, n.Name, n.account)
	n.Break(nil)
}

// Kubeconfig returns the account's kubeconfig, whose context names the namespace.
func (n *Namespace) Kubeconfig() string {
	return harness.Kubeconfig(n.URL(), n.Authority(), n.Token, n.Name)
}

// CloudConfig returns a cloud-config as machine-controller prints it.
func (n *Namespace) CloudConfig() string { return CloudConfig(n.Kubeconfig(), n.Name) }

// CloudConfig returns a cloud-config with the kubeconfig inline.
func CloudConfig(kubeconfig, namespace string) string {
	indented := strings.ReplaceAll(strings.TrimSpace(kubeconfig), "\n", "\n    ")
	return "kubeconfig: |\n    " + indented + "\nnamespace: " + namespace + "\n"
}
