package stepdown

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	baseconfig "k8s.io/component-base/config"

	"github.com/hyperccm/hyperccm/core"
)

const (
	leasesPath = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
	leasePath  = leasesPath + "/ccm"
	nodePath   = "/api/v1/nodes/a"
)

// apiServer keeps one Lease, and takes every other request as it comes.
type apiServer struct {
	mu     sync.Mutex
	holder string
	// delay is how long a request about a Node takes.
	delay time.Duration
}

func leaseOf(holder string) string {
	text, _ := json.Marshal(coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "ccm"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder},
	})
	return string(text)
}

func (s *apiServer) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Path == nodePath {
		time.Sleep(s.delay)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if request.URL.Path == leasePath && request.Method == http.MethodPut {
		var lease coordinationv1.Lease
		if err := json.NewDecoder(request.Body).Decode(&lease); err != nil {
			return nil, err
		}
		s.holder = *lease.Spec.HolderIdentity
	}
	return &http.Response{
		StatusCode: http.StatusOK,
		Header:     http.Header{"Content-Type": {"application/json"}},
		Body:       io.NopCloser(strings.NewReader(leaseOf(s.holder))),
	}, nil
}

type replica struct {
	Fence
	server apiServer
}

func newReplica(elects bool) *replica {
	r := &replica{}
	r.unfenced = &rest.Config{Host: "http://127.0.0.1", Transport: &r.server}
	r.unfenced.ContentType = "application/json"
	r.election = baseconfig.LeaderElectionConfiguration{
		LeaderElect:       elects,
		LeaseDuration:     metav1.Duration{Duration: 15 * time.Second},
		RenewDeadline:     metav1.Duration{Duration: 10 * time.Second},
		ResourceNamespace: "kube-system",
		ResourceName:      "ccm",
	}
	return r
}

func (r *replica) send(ctx context.Context, method, path, body string) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://127.0.0.1"+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := r.Wrap(&r.server).RoundTrip(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func (r *replica) renew(t *testing.T) {
	require.NoError(t, r.send(t.Context(), http.MethodPut, leasePath, leaseOf("us")))
}

func TestOnlyTheHolderOfTheLeaseWrites(t *testing.T) {
	const never = -1
	for name, c := range map[string]struct {
		noElection   bool
		renewedAgo   time.Duration
		method, path string
		asRead       bool
		want         error
	}{
		"a leader writes":           {renewedAgo: 9 * time.Second, method: http.MethodPatch, path: nodePath},
		"with no election, all do":  {noElection: true, renewedAgo: never, method: http.MethodPatch, path: nodePath},
		"a standby reads":           {renewedAgo: never, method: http.MethodGet, path: nodePath},
		"a standby reads by POST":   {renewedAgo: never, method: http.MethodPost, path: "/sdk", asRead: true},
		"a standby makes the lease": {renewedAgo: never, method: http.MethodPost, path: leasesPath},
		"a standby does not write": {
			renewedAgo: never, method: http.MethodDelete, path: nodePath, want: errLeaseNotHeld,
		},
		"a form is a write too": {renewedAgo: never, method: http.MethodPost, path: "/stop", want: errLeaseNotHeld},
		"a leader that was frozen does not write": {
			renewedAgo: 10 * time.Second, method: http.MethodPatch, path: nodePath, want: errLeaseNotHeld,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, ctx := newReplica(!c.noElection), t.Context()
				if c.renewedAgo != never {
					r.renew(t)
					time.Sleep(c.renewedAgo)
				}
				if c.asRead {
					ctx = core.AsRead(ctx)
				}
				assert.ErrorIs(t, r.send(ctx, c.method, c.path, ""), c.want)
			})
		})
	}
}

func TestTheLeaseIsGivenUpOnlyAfterTheLastWrite(t *testing.T) {
	for name, c := range map[string]struct {
		writeTakes time.Duration
		takenBy    string
		wantHolder string
		wantAfter  time.Duration
	}{
		"no write is under way":   {},
		"a write ends in time":    {writeTakes: time.Second, wantAfter: time.Second},
		"a write hangs":           {writeTakes: time.Minute, wantHolder: "us", wantAfter: gracePeriod},
		"another replica has won": {takenBy: "another", wantHolder: "another"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newReplica(true)
				r.renew(t)
				r.server.delay = c.writeTakes
				if c.takenBy != "" {
					r.server.holder = c.takenBy
				}
				var writer sync.WaitGroup
				writer.Go(func() { assert.NoError(t, r.send(t.Context(), http.MethodPatch, nodePath, "")) })
				synctest.Wait()

				began := time.Now()
				r.StepDown()
				assert.Equal(t, c.wantAfter, time.Since(began))
				assert.Equal(t, c.wantHolder, r.server.holder)

				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				assert.ErrorIs(t, r.send(ctx, http.MethodPut, leasePath, leaseOf("us")), context.DeadlineExceeded)
				writer.Wait()
			})
		})
	}
}

func TestALeaderThatCannotRenewIsNotLive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(true)
		time.Sleep(time.Hour)
		assert.NoError(t, r.CheckLease(nil), "a standby is live")
		r.renew(t)
		time.Sleep(35 * time.Second)
		assert.NoError(t, r.CheckLease(nil))
		time.Sleep(time.Second)
		assert.ErrorIs(t, r.CheckLease(nil), errLeaseNotHeld)
	})
}
