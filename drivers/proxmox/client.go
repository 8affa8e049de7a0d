package proxmox

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

const (
	connectTimeout = 3 * time.Second
	// callTimeout is longer than the 3 s that a refused login takes, and the 8 s that a silent guest takes.
	callTimeout = 9 * time.Second
	// hostDownFor is how long calls to a host fail at once, after it could not be reached.
	// Each of them would otherwise hold an API worker for seconds.
	hostDownFor = 10 * time.Second

	// A host has three API workers, and a silent guest holds one for seconds. We use at most two,
	// so that one is left for other clients, and only one of the two for guests.
	callsPerHost      = 2
	guestCallsPerHost = 1
	// callsPerCluster protects the host that we call, which forwards every call to the other hosts.
	callsPerCluster = 8
)

// client reaches one Proxmox VE cluster, through whichever of its hosts answers.
type client struct {
	endpoints []string
	access    atomic.Pointer[access]
	// turn counts the moves to the next endpoint. As long as it does not change, one endpoint gives all answers.
	turn atomic.Int64

	forwarded *semaphore.Weighted
	mu        sync.Mutex
	hosts     map[string]hostLimits
	// down holds the latest failure to reach each host, until the host is found well again.
	down map[string]hostFailure
}

// access is what a rotation replaces: the client that trusts the server, and our credentials.
type access struct {
	http        *http.Client
	credentials credentials
}

type hostLimits struct{ calls, guestCalls *semaphore.Weighted }

type hostFailure struct {
	err error
	at  time.Time
}

func (f hostFailure) isRecent() bool { return time.Since(f.at) < hostDownFor }

// call is one request.
type call struct {
	path string
	// host is the one that the request is forwarded to, if any.
	host  string
	guest bool
	// mayFail says that a sound host may answer with status 500.
	mayFail bool
	// form makes it a POST.
	form url.Values
	// needs names the privilege, for when it is lacking.
	needs string
	// metric is the request's name in the metrics of proxmox-cloud-controller-manager.
	metric string
}

func newClient(endpoints []string, tlsConfig *tls.Config, credentials credentials, instrument core.Instrument) *client {
	transport := &http.Transport{
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: connectTimeout,
		MaxIdleConnsPerHost: callsPerCluster,
		IdleConnTimeout:     4 * time.Second, // The server hangs up after 5 s.
	}
	// An unverified connection does not go through a proxy, as in proxmox-cloud-controller-manager.
	if !tlsConfig.InsecureSkipVerify {
		transport.Proxy = http.ProxyFromEnvironment
	}
	api := &client{
		endpoints: endpoints,
		forwarded: semaphore.NewWeighted(callsPerCluster),
		hosts:     map[string]hostLimits{},
		down:      map[string]hostFailure{},
	}
	api.access.Store(&access{credentials: credentials, http: &http.Client{
		Transport: instrument(limit.Bodies(transport, answerLimit)),
		// A redirect leads to a login page, and would take the credentials along.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}})
	return api
}

// answerLimit is low for a guest, whose owner decides what it answers.
func answerLimit(request *http.Request) int64 {
	if strings.Contains(request.URL.Path, "/qemu/") {
		return limit.GuestAnswer
	}
	return limit.Answer
}

// get makes a call, within the limits of its host, and returns the answer's data.
func get[T any](ctx context.Context, api *client, c call) (data T, err error) {
	for _, slots := range api.limitsOf(c) {
		if err := slots.Acquire(ctx, 1); err != nil {
			return data, explainTransport(err)
		}
		defer slots.Release(1)
	}
	if failure := api.failureOf(c.host); failure.isRecent() {
		return data, failure.err
	}
	defer observe(c.metric, time.Now(), &err)
	for range 2 {
		var signed pass
		credentials := api.access.Load().credentials
		if signed, err = credentials.pass(ctx, api); err != nil {
			break
		}
		err = api.exchange(ctx, c, signed, &data)
		if !credentials.answered(signed, err) {
			break
		}
	}
	return data, err
}

func (api *client) limitsOf(c call) []*semaphore.Weighted {
	if c.host == "" {
		return nil
	}
	api.mu.Lock()
	defer api.mu.Unlock()
	host, ok := api.hosts[c.host]
	if !ok {
		host.calls = semaphore.NewWeighted(callsPerHost)
		host.guestCalls = semaphore.NewWeighted(guestCallsPerHost)
		api.hosts[c.host] = host
	}
	if c.guest { // The core limits the calls to all guests together, so these take no slot of the cluster.
		return []*semaphore.Weighted{host.guestCalls, host.calls}
	}
	return []*semaphore.Weighted{host.calls, api.forwarded}
}

// failureOf returns why a host could not be reached. It is the zero value if it could.
func (api *client) failureOf(host string) hostFailure {
	api.mu.Lock()
	defer api.mu.Unlock()
	return api.down[host]
}

func (api *client) noteFailure(host string, err error) error {
	api.mu.Lock()
	defer api.mu.Unlock()
	api.down[host] = hostFailure{unreachableError{err}, time.Now()}
	return api.down[host].err
}

func (api *client) prolongFailure(host string) {
	api.mu.Lock()
	defer api.mu.Unlock()
	if failure, failed := api.down[host]; failed {
		api.down[host] = hostFailure{failure.err, time.Now()}
	}
}

func (api *client) forgetFailure(host string) {
	api.mu.Lock()
	defer api.mu.Unlock()
	delete(api.down, host)
}

// decode refuses an answer with no data, which would read as "no VMs".
func decode(body []byte, data any) error {
	var envelope struct {
		Data *json.RawMessage `json:"data"`
	}
	if json.Unmarshal(body, &envelope) != nil || envelope.Data == nil {
		return errNotProxmox
	}
	err := json.Unmarshal(*envelope.Data, data)
	if err != nil && !limit.Exceeded(err) {
		return errNotProxmox
	}
	return err
}

func hasStatus(err error, status int) bool {
	failure, ok := errors.AsType[statusError](err)
	return ok && failure.status == status
}
