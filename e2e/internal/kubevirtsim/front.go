package kubevirtsim

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	virtv1 "kubevirt.io/api/core/v1"
	virtclient "kubevirt.io/client-go/kubevirt/typed/core/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// Front stands between a CCM and the API server. It passes the caller's token on,
// answers guestosinfo as virt-api does, counts requests, and can fail.
type Front struct {
	server    *httptest.Server
	anonymous *rest.Config
	admin     *virtclient.KubevirtV1Client

	mu        sync.Mutex
	hostnames map[string]string
	requests  []string
	fault     Fault
	// era is the context of every open request. It is cancelled when a fault begins or ends, which cuts them.
	era    context.Context
	endEra context.CancelFunc
}

// Fault answers a request in place of the platform. It may pass the request on to next, the platform itself.
type Fault = func(w http.ResponseWriter, r *http.Request, next http.Handler)

func newFront(t harness.T, cluster *harness.Cluster, admin *virtclient.KubevirtV1Client) *Front {
	t.Helper()
	f := &Front{anonymous: rest.AnonymousClientConfig(cluster.Admin), admin: admin, hostnames: map[string]string{}}
	f.era, f.endEra = context.WithCancel(context.Background())
	quiet := log.New(io.Discard, "", 0)

	target, err := url.Parse(cluster.Admin.Host)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.FlushInterval, proxy.ErrorLog = -1, quiet
	proxy.Transport, err = rest.TransportFor(f.anonymous)
	require.NoError(t, err)

	platform := http.NewServeMux()
	platform.Handle("/", proxy)
	const instance = "/apis/subresources.kubevirt.io/v1/namespaces/{namespace}/virtualmachineinstances/{name}"
	platform.HandleFunc("GET "+instance+"/guestosinfo", f.guestOSInfo)

	f.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.serve(w, r, platform)
	}))
	f.server.EnableHTTP2, f.server.Config.ErrorLog = true, quiet
	f.server.StartTLS()
	t.Cleanup(func() {
		f.Break(nil)
		f.server.CloseClientConnections()
		f.server.Close()
	})
	return f
}

// URL is the server for a kubeconfig.
func (f *Front) URL() string { return f.server.URL }

// Authority is the certificate to trust, in PEM.
func (f *Front) Authority() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: f.server.Certificate().Raw})
}

// Break cuts every open request, and has the fault answer new ones. A nil fault ends that.
func (f *Front) Break(fault Fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.endEra()
	f.era, f.endEra = context.WithCancel(context.Background())
	f.fault = fault
}

// Requests counts the requests so far whose "METHOD URI" holds the text.
func (f *Front) Requests(text string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(f.requests), func(request string) bool {
		return !strings.Contains(request, text)
	}))
}

// Lists counts the whole lists of VMs so far, by their first pages.
func (f *Front) Lists() int { return f.Requests("/virtualmachines?limit=") }

// SetGuestHostname changes what a VMI's agent answers.
func (f *Front) SetGuestHostname(name, hostname string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hostnames[name] = hostname
}

func (f *Front) serve(w http.ResponseWriter, r *http.Request, platform http.Handler) {
	f.mu.Lock()
	f.requests = append(f.requests, r.Method+" "+r.RequestURI)
	fault, era := f.fault, f.era
	f.mu.Unlock()

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(era, cancel)()
	if fault != nil {
		fault(w, r.WithContext(ctx), platform)
	} else {
		platform.ServeHTTP(w, r.WithContext(ctx))
	}
}

// guestOSInfo fails as virt-api does: with a 500 and plain text, whatever the cause.
func (f *Front) guestOSInfo(w http.ResponseWriter, r *http.Request) {
	namespace, name := r.PathValue("namespace"), r.PathValue("name")
	if !f.mayAskGuests(r, namespace) {
		Status(http.StatusForbidden)(w, r, nil)
		return
	}
	vmi, err := f.admin.VirtualMachineInstances(namespace).Get(r.Context(), name, metav1.GetOptions{})
	switch {
	case err != nil:
		http.Error(w, "unable to retrieve vmi", http.StatusInternalServerError)
	case vmi.Status.Phase != virtv1.Running:
		http.Error(w, "VMI is not running", http.StatusInternalServerError)
	case !slices.ContainsFunc(vmi.Status.Conditions, func(c virtv1.VirtualMachineInstanceCondition) bool {
		return c.Type == virtv1.VirtualMachineInstanceAgentConnected
	}):
		http.Error(w, "VMI does not have guest agent connected", http.StatusInternalServerError)
	default:
		f.mu.Lock()
		defer f.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(virtv1.VirtualMachineInstanceGuestAgentInfo{
			GAVersion: "8.2.2", Hostname: f.hostnames[name],
		})
	}
}

func (f *Front) mayAskGuests(r *http.Request, namespace string) bool {
	caller := rest.CopyConfig(f.anonymous)
	caller.BearerToken = strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	review, err := kubernetes.NewForConfigOrDie(caller).AuthorizationV1().SelfSubjectAccessReviews().Create(r.Context(),
		&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Namespace:   namespace,
				Verb:        "get",
				Group:       virtv1.SubresourceGroupName,
				Resource:    "virtualmachineinstances",
				Subresource: "guestosinfo",
			},
		}}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed
}
