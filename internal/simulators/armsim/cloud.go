// Package armsim simulates Azure Resource Manager and its logins over HTTPS on
// loopback, with the platform's awkward sides: pages, lists that lag, quotas, IDs
// whose case varies, ETags, long operations, permissions, and the checks on a write.
//
// It is for hyperccm's tests and demo, and is not linked into the product.
package armsim

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// The one tenant, subscription and application that the cloud knows.
const (
	Name         = "SimCloud"
	Tenant       = "11111111-aaaa-4111-8111-111111111111"
	Subscription = "22222222-bbbb-4222-8222-222222222222"
	ClientID     = "33333333-cccc-4333-8333-333333333333"
	Secret       = "sim~client&secret" //nolint:gosec // It opens only this simulator.
	// FederatedToken and IdentityHeader are what workload and managed identities present.
	FederatedToken = "sim-federated-token"
	IdentityHeader = "sim-identity-header"
	Location       = "westeurope"
)

// Options describe a cloud.
type Options struct {
	// PageSize is 50 if zero.
	PageSize int
	// Lag is how long lists take to show that a VM was created or deleted.
	Lag time.Duration
	// OperationTime is how long a write over HTTP stays in progress.
	OperationTime time.Duration
	// Zoneless takes zones 1, 2 and 3 from the region.
	Zoneless bool
	// Stack makes it an Azure Stack Hub, which has old API versions only, and says nothing of zones.
	Stack bool
}

// Cloud is one running cloud.
type Cloud struct {
	options Options
	server  *httptest.Server

	mu sync.Mutex
	// groups holds each resource group's name by its lower case.
	groups    map[string]string
	sets      []*scaleSet
	vms       []*vm
	tokens    map[string]bool
	buckets   map[string]*rate.Limiter
	requests  []string
	throttled int
	intercept Interceptor
	secret    string
	role      []string

	// These are keyed by ID in lower case.
	vmByID  map[string]*vm
	network map[string]*resource
	busy    map[string]*operation
	// vmByPart finds the VM of a NIC or public IP, and may be stale.
	vmByPart map[string]*vm
	// vmsByPool holds the VMs that have an IP configuration in a pool.
	vmsByPool map[string]map[*vm]bool

	subnets []subnet
	// publicIssued counts the addresses given out, by IP version.
	publicIssued map[string]int
	operations   map[string]*operation
	// running is in order of ending, since all take equally long.
	running    []*operation
	writes     []Write
	afterWrite func(Write)
	// ahead is how far Advance has moved the clock of operations and quotas.
	ahead time.Duration
	// endings holds how the next writes end, and failed the resources, by ID in lower case, whose last one failed.
	endings []ending
	failed  map[string]bool
}

// Interceptor answers in place of ARM, as a fault would. Logins do not reach it.
type Interceptor func(w http.ResponseWriter, r *http.Request, arm http.Handler)

// Start starts a cloud with these resource groups.
func Start(options Options, groups ...string) *Cloud {
	c := &Cloud{
		options:      options,
		secret:       Secret,
		groups:       map[string]string{},
		tokens:       map[string]bool{},
		buckets:      map[string]*rate.Limiter{},
		vmByID:       map[string]*vm{},
		vmByPart:     map[string]*vm{},
		vmsByPool:    map[string]map[*vm]bool{},
		network:      map[string]*resource{},
		busy:         map[string]*operation{},
		operations:   map[string]*operation{},
		publicIssued: map[string]int{},
		failed:       map[string]bool{},
	}
	for _, group := range groups {
		c.groups[strings.ToLower(group)] = group
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/", c.serveARM)
	c.addLogins(mux)
	c.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.locked(func() { c.requests = append(c.requests, strings.ToLower(r.Method+" "+r.RequestURI)) })
		mux.ServeHTTP(w, r)
	}))
	c.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	c.server.StartTLS()
	return c
}

// Close stops the cloud.
func (c *Cloud) Close() {
	c.server.CloseClientConnections()
	c.server.Close()
}

// URL is the address of both the resource manager and the login.
func (c *Cloud) URL() string { return c.server.URL }

// IdentityEndpoint is the value for IDENTITY_ENDPOINT.
func (c *Cloud) IdentityEndpoint() string { return c.server.URL + "/identity/token" }

// Authority returns the certificate to trust, in PEM.
func (c *Cloud) Authority() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.server.Certificate().Raw})
}

// Transport trusts the cloud, and refuses any other address.
func (c *Cloud) Transport() http.RoundTripper { return onlyHere{c.server} }

type onlyHere struct{ server *httptest.Server }

func (o onlyHere) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Host != o.server.Listener.Addr().String() {
		panic("a call left the simulator, for " + r.URL.Host)
	}
	return o.server.Client().Transport.RoundTrip(r)
}

// Intercept gives every request for ARM to the interceptor. Nil ends that.
func (c *Cloud) Intercept(interceptor Interceptor) { c.locked(func() { c.intercept = interceptor }) }

// Requests counts the requests so far whose "METHOD URI" holds the text, in any case.
func (c *Cloud) Requests(text string) (count int) {
	text = strings.ToLower(text)
	c.locked(func() {
		for _, request := range c.requests {
			if strings.Contains(request, text) {
				count++
			}
		}
	})
	return count
}

// Throttled counts the requests that went over a quota.
func (c *Cloud) Throttled() (count int) {
	c.locked(func() { count = c.throttled })
	return count
}

// Advance lets time pass for operations and quotas, so that a test need not wait.
func (c *Cloud) Advance(d time.Duration) { c.locked(func() { c.ahead += d }) }

func (c *Cloud) now() time.Time { return time.Now().Add(c.ahead) }

func (c *Cloud) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finishDueOperations()
	do()
}
