package virt

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

var (
	// These are what the kubelet gives a Pod. They are variables so that tests can replace them.
	podConfig        = rest.InClusterConfig
	podNamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

	// plainPath matches the values that are safe to quote in an error. Any other value may be a credential.
	plainPath = regexp.MustCompile(`^(\.{0,2}/[\w./-]{1,200}|[\w./-]{0,40}(config|\.ya?ml|\.json|\.conf))$`)
	errorLine = regexp.MustCompile(`yaml: line (\d+)`)
)

// connection is the way to the KubeVirt cluster.
type connection struct {
	rest *rest.Config
	// namespace applies when the cloud-config names none.
	namespace string
	// server is empty if it is not known.
	server string
}

// connect reads the value of `kubeconfig`: the text of one, that text in base64,
// a path, or nothing for the cluster that this Pod runs in.
// Offline, it gives only the namespace and the server, and only those of a text.
func connect(file *config.File, value string) (connection, error) {
	trimmed := strings.TrimSpace(value)
	if isKubeconfigText(value) {
		return fromText(file, value, "")
	}
	if text, ok := decodeBase64(trimmed); ok && isKubeconfigText(text) {
		return fromText(file, text, "")
	}
	if file.Offline {
		return connection{}, nil
	}
	if trimmed == "" {
		return inCluster(file.Pod)
	}

	data, err := file.ReadNamed(trimmed)
	switch {
	case err == nil:
		return fromText(file, cloudconfig.Text(data), trimmed)
	case plainPath.MatchString(trimmed):
		return connection{}, fmt.Errorf("cannot read %s: %w", trimmed, err)
	}
	return connection{}, errors.New("this is neither a kubeconfig, nor one in base64, nor the path of a readable file")
}

// serverOf spells a kubeconfig's server in one way, and without a password. The path
// stays, because behind Rancher's proxy it is all that tells two clusters apart.
func serverOf(server string) string {
	parsed, _, err := rest.DefaultServerURL(server, "", schema.GroupVersion{}, true)
	if err != nil {
		return server // No driver is opened for it.
	}
	host := strings.TrimSuffix(strings.ToLower(parsed.Hostname()), ".")
	if ip, err := netip.ParseAddr(host); err == nil {
		host = ip.String()
	}
	port := cmp.Or(parsed.Port(), map[string]string{"http": "80", "https": "443"}[parsed.Scheme])
	return parsed.Scheme + "://" + net.JoinHostPort(host, port) + strings.TrimRight(parsed.Path, "/")
}

func isKubeconfigText(text string) bool {
	return strings.Contains(text, "clusters") && strings.Contains(text, ":")
}

// decodeBase64 allows for wrapped lines and lost padding.
func decodeBase64(text string) (string, bool) {
	text = strings.TrimRight(strings.Join(strings.Fields(text), ""), "=")
	data, err := base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/").Replace(text))
	return cloudconfig.Text(data), err == nil
}

func inCluster(pod *cloudconfig.Pod) (connection, error) {
	if pod != nil && pod.Cluster != nil {
		return connection{rest: rest.CopyConfig(pod.Cluster), server: pod.Cluster.Host, namespace: pod.Namespace}, nil
	}
	restConfig, err := podConfig()
	if err != nil {
		return connection{}, errors.New("not set, and hyperccm is not in a Pod with a service account token; " +
			"give the kubeconfig of the KubeVirt cluster, as text, base64 or a path")
	}
	// Without the file, the cloud-config must name the namespace.
	namespace, _ := os.ReadFile(podNamespaceFile)
	return connection{rest: restConfig, server: restConfig.Host, namespace: strings.TrimSpace(string(namespace))}, nil
}

// fromText parses a kubeconfig. Files that it names are relative to path, if it came from one.
func fromText(file *config.File, text, path string) (connection, error) {
	if err := cloudconfig.CheckExpansion(text); err != nil {
		return connection{}, err
	}
	kubeconfig, err := clientcmd.Load([]byte(text))
	if err != nil {
		// The parser's own words may quote the text.
		if line := errorLine.FindStringSubmatch(err.Error()); line != nil {
			return connection{}, fmt.Errorf("the kubeconfig is not valid YAML near its own line %s; "+
				"check it with `kubectl config view`", line[1])
		}
		return connection{}, errors.New("the kubeconfig is malformed; check it with `kubectl config view`")
	}
	current, err := currentContext(kubeconfig)
	if err != nil {
		return connection{}, err
	}
	cluster, user := kubeconfig.Clusters[current.Cluster], kubeconfig.AuthInfos[current.AuthInfo]
	found := connection{namespace: cmp.Or(current.Namespace, metav1.NamespaceDefault), server: cluster.Server}
	if file.Offline {
		return found, nil
	}
	cluster.LocationOfOrigin = path
	if user != nil {
		user.LocationOfOrigin = path
	}
	if err := clientcmd.ResolveLocalPaths(kubeconfig); err != nil {
		return connection{}, fmt.Errorf("finding the files that the kubeconfig names: %w", err)
	}
	if err := inlineReferences(file, cluster, user); err != nil {
		return connection{}, err
	}
	loader := clientcmd.NewNonInteractiveClientConfig(*kubeconfig, "", &clientcmd.ConfigOverrides{}, nil)
	if found.rest, err = loader.ClientConfig(); err != nil {
		return connection{}, errUnusable
	}
	return found, nil
}

// currentContext refuses an incomplete context, which client-go would
// silently complete with localhost or an anonymous user.
func currentContext(kubeconfig *clientcmdapi.Config) (*clientcmdapi.Context, error) {
	current := kubeconfig.Contexts[kubeconfig.CurrentContext]
	switch {
	case kubeconfig.CurrentContext == "":
		return nil, errors.New("the kubeconfig has no current-context; set one with `kubectl config use-context`")
	case current == nil:
		return nil, errors.New("the kubeconfig's current-context is not among its contexts; " +
			"set one with `kubectl config use-context`")
	case kubeconfig.Clusters[current.Cluster] == nil || kubeconfig.Clusters[current.Cluster].Server == "":
		return nil, errors.New("the kubeconfig has no server for the cluster of its current context; " +
			"add it under `clusters`")
	case current.AuthInfo != "" && kubeconfig.AuthInfos[current.AuthInfo] == nil:
		return nil, errors.New("the kubeconfig lacks the user of its current context; add it under `users`")
	}
	return current, nil
}

// errUnusable stands for any error of client-go, whose words quote the values.
var errUnusable = errors.New("the kubeconfig's certificates or credentials cannot be used; " +
	"try it with `kubectl version`")

// inlineReferences reads the files that a kubeconfig names. If client-go read them, a changed file would
// take effect before we had tried it. An error names the field and not its value, because the
// commonest mistake is to put a secret where its path belongs.
func inlineReferences(file *config.File, cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) error {
	if _, _, err := rest.DefaultServerURL(cluster.Server, "", schema.GroupVersion{}, true); err != nil {
		return errors.New("the kubeconfig's server is no URL; write one such as https://kubevirt.example.com:6443")
	}
	user = cmp.Or(user, &clientcmdapi.AuthInfo{})
	if file.Pod != nil && (user.Exec != nil || user.AuthProvider != nil) {
		return errors.New("the kubeconfig names a login program, " +
			"and none that a cluster names is run on this machine; give a cloud-config of your own")
	}
	var token []byte
	for _, named := range []struct {
		field string
		path  *string
		data  *[]byte
	}{
		{"certificate-authority", &cluster.CertificateAuthority, &cluster.CertificateAuthorityData},
		{"client-certificate", &user.ClientCertificate, &user.ClientCertificateData},
		{"client-key", &user.ClientKey, &user.ClientKeyData}, {"tokenFile", &user.TokenFile, &token},
	} {
		if *named.path == "" {
			continue
		}
		data, err := file.ReadNamed(*named.path)
		if err != nil {
			return fmt.Errorf("the kubeconfig's %s must be the path of a file, which cannot be read: %w",
				named.field, err)
		}
		*named.path, *named.data = "", data
	}
	user.Token = cmp.Or(strings.TrimSpace(string(token)), user.Token)
	return nil
}
