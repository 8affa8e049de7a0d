package harness

import (
	"bufio"
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

func init() { log.SetLogger(logr.Discard()) }

// Cluster is a real etcd and kube-apiserver, with RBAC and no controllers.
type Cluster struct {
	// Admin, Client and Objects have every right.
	Admin   *rest.Config
	Client  kubernetes.Interface
	Objects client.Client

	kubeconfig   string
	environment  *envtest.Environment
	frontProxyCA string
}

// StartCluster starts a cluster that serves the given CRDs.
func StartCluster(crds ...*apiextensionsv1.CustomResourceDefinition) (*Cluster, error) {
	return StartClusterWith(func(*envtest.APIServer) {}, crds...)
}

// StartClusterWith is StartCluster for a test that sets up the API server otherwise.
func StartClusterWith(
	configure func(*envtest.APIServer), crds ...*apiextensionsv1.CustomResourceDefinition,
) (*Cluster, error) {
	return startCluster(func(plane *envtest.ControlPlane) { configure(plane.GetAPIServer()) }, crds...)
}

func startCluster(
	configure func(*envtest.ControlPlane), crds ...*apiextensionsv1.CustomResourceDefinition,
) (*Cluster, error) {
	// Every real API server has a front-proxy CA, and a CCM logs errors without one.
	frontProxyCA, err := writeFrontProxyCA()
	if err != nil {
		return nil, err
	}
	never := false
	environment := &envtest.Environment{
		BinaryAssetsDirectory:    cmp.Or(os.Getenv("KUBEBUILDER_ASSETS"), filepath.Join(Root(), "bin", "controlplane")),
		UseExistingCluster:       &never,
		CRDs:                     crds,
		ControlPlaneStartTimeout: 2 * patience,
		ControlPlaneStopTimeout:  patience,
	}
	environment.CRDInstallOptions.MaxTime = patience
	environment.ControlPlane.GetAPIServer().Configure().
		Set("advertise-address", "127.0.0.1").
		Set("requestheader-client-ca-file", frontProxyCA).
		Set("requestheader-username-headers", "X-Remote-User").
		Set("service-cluster-ip-range", "10.96.0.0/16,fd00:96::/112").
		Set("endpoint-reconciler-type", "none").
		Set("shutdown-watch-termination-grace-period", "1s")
	configure(&environment.ControlPlane)
	if _, err := environment.Start(); err != nil {
		err = fmt.Errorf("starting etcd and kube-apiserver (`make controlplane` builds them): %w", err)
		return nil, errors.Join(err, os.Remove(frontProxyCA))
	}
	cluster, err := Connect(environment.KubeConfig)
	if err != nil {
		return nil, errors.Join(err, environment.Stop(), os.Remove(frontProxyCA))
	}
	cluster.environment, cluster.frontProxyCA = environment, frontProxyCA
	return cluster, nil
}

// Connect takes an admin's kubeconfig for a cluster that the caller runs, and so must not Stop.
func Connect(kubeconfig []byte) (*Cluster, error) {
	admin, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	admin.QPS, admin.WarningHandler = -1, rest.NoWarnings{}
	cluster := &Cluster{Admin: admin, Client: kubernetes.NewForConfigOrDie(admin), kubeconfig: string(kubeconfig)}
	cluster.Objects, err = client.New(admin, client.Options{})
	return cluster, err
}

func writeFrontProxyCA() (string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader)
	if err != nil {
		return "", err
	}
	authority, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "front-proxy-ca"}, key)
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp("", "front-proxy-ca")
	if err != nil {
		return "", err
	}
	block := &pem.Block{Type: cert.CertificateBlockType, Bytes: authority.Raw}
	return file.Name(), errors.Join(pem.Encode(file, block), file.Close())
}

// Stop ends the processes and removes their files.
func (c *Cluster) Stop() error { return errors.Join(c.environment.Stop(), os.Remove(c.frontProxyCA)) }

// AdminKubeconfig returns a kubeconfig with every right.
func (c *Cluster) AdminKubeconfig() string { return c.kubeconfig }

// Apply creates the objects of a manifest, unless they exist.
func (c *Cluster) Apply(t T, manifest string) {
	t.Helper()
	documents := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(manifest)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return
		}
		require.NoError(t, err)
		var object unstructured.Unstructured
		require.NoError(t, utilyaml.Unmarshal(document, &object.Object))
		if len(object.Object) > 0 {
			require.NoError(t, client.IgnoreAlreadyExists(c.Objects.Create(t.Context(), &object)))
		}
	}
}

// Token returns a token of a ServiceAccount.
func (c *Cluster) Token(t T, namespace, account string) string {
	t.Helper()
	day := int64(24 * 60 * 60)
	request, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(t.Context(), account,
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: &day}},
		metav1.CreateOptions{})
	require.NoError(t, err)
	return request.Status.Token
}

// NewAccount creates a ServiceAccount with no rights, and returns its name.
func (c *Cluster) NewAccount(t T, namespace string) string {
	t.Helper()
	account := &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "ccm-" + rand.String(8)}}
	require.NoError(t, c.Objects.Create(t.Context(), account))
	return account.Name
}

// Grant gives a ServiceAccount rights in one namespace or, with "", in all, and
// waits until they are in force.
func (c *Cluster) Grant(t T, accountNamespace, account, where string, rules ...rbacv1.PolicyRule) {
	t.Helper()
	meta := metav1.ObjectMeta{Name: account + "-" + rand.String(5)}
	role := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: meta.Name}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: accountNamespace, Name: account}}
	require.NoError(t, c.Objects.Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}))
	if meta.Namespace = where; where == "" {
		require.NoError(t, c.Objects.Create(t.Context(), &rbacv1.ClusterRoleBinding{
			ObjectMeta: meta, RoleRef: role, Subjects: subjects,
		}))
	} else {
		require.NoError(t, c.Objects.Create(t.Context(), &rbacv1.RoleBinding{
			ObjectMeta: meta, RoleRef: role, Subjects: subjects,
		}))
	}
	c.awaitRight(t, accountNamespace, account, where, rules[0])
}

func (c *Cluster) awaitRight(t T, accountNamespace, account, where string, rule rbacv1.PolicyRule) {
	t.Helper()
	resource, subresource, _ := strings.Cut(rule.Resources[0], "/")
	Eventually(t, func() error {
		reviews := c.Client.AuthorizationV1().SubjectAccessReviews()
		review, err := reviews.Create(t.Context(), &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User: "system:serviceaccount:" + accountNamespace + ":" + account,
				ResourceAttributes: &authorizationv1.ResourceAttributes{
					Namespace:   where,
					Verb:        rule.Verbs[0],
					Group:       rule.APIGroups[0],
					Resource:    resource,
					Subresource: subresource,
				},
			},
		}, metav1.CreateOptions{})
		if err == nil && !review.Status.Allowed {
			return fmt.Errorf("%s may not yet %s %s", account, rule.Verbs[0], rule.Resources[0])
		}
		return err
	})
}

// InSystem names an object of kube-system.
func InSystem(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name}
}

// Rule builds an RBAC rule from space-separated verbs and resources.
func Rule(verbs, group, resources string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{
		Verbs: strings.Fields(verbs), APIGroups: []string{group}, Resources: strings.Fields(resources),
	}
}

// Kubeconfig returns the text of a kubeconfig.
func Kubeconfig(server string, authority []byte, token, namespace string) string {
	const name = "default"
	text, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: server, CertificateAuthorityData: authority}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: namespace}},
		CurrentContext: name,
	})
	if err != nil {
		panic(err) // These fields always encode.
	}
	return string(text)
}
