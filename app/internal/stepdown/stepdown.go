// Package stepdown ends a leader's work in order: first its writes stop, and then
// it gives up its lease. It also stops the writes of a leader whose lease may have run
// out, as after a freeze. The framework does none of this, and has no hook for it, so
// this works on the HTTP transports that every write passes through.
package stepdown

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	cloudprovider "k8s.io/cloud-provider"
	appconfig "k8s.io/cloud-provider/app/config"
	baseconfig "k8s.io/component-base/config"
	"k8s.io/controller-manager/pkg/clientbuilder"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/hyperccm/hyperccm/core"
)

// gracePeriod bounds the wait for the writes that are under way, and then the calls that give up the lease.
const gracePeriod = 3 * time.Second

// UserAgent signs each write of the lease, whatever name the binary was called by. That
// is how `hyperccm check` tells us from the CCM that we replace, which has the same lease.
const UserAgent = "hyperccm"

var errLeaseNotHeld = errors.New("this replica cannot show that it still holds the leader lease, so it writes nothing")

// Fence lets writes through while the lease holds, and until StepDown. The zero value is open.
type Fence struct {
	// unfenced reaches the cluster that has the lease.
	unfenced *rest.Config
	election baseconfig.LeaderElectionConfiguration

	mu       sync.Mutex
	closed   bool
	underWay sync.WaitGroup
	// claim is the last good write of the lease, in any encoding. It holds our
	// identity, which the framework keeps to itself.
	claim []byte
	// renewedAt is when that write was sent. No other replica takes over until a lease duration after it.
	renewedAt time.Time
}

// Wrap puts a transport behind the fence.
func (f *Fence) Wrap(next http.RoundTripper) http.RoundTripper { return fenced{f, next} }

// Enclose puts the framework's clients behind the fence, before it runs.
func (f *Fence) Enclose(config *appconfig.CompletedConfig) {
	f.unfenced, f.election = config.Kubeconfig, config.ComponentConfig.Generic.LeaderElection
	config.Kubeconfig = f.copyOf(config.Kubeconfig)
	config.Client = kubernetes.NewForConfigOrDie(config.Kubeconfig)
	root := clientbuilder.SimpleControllerClientBuilder{ClientConfig: config.Kubeconfig}
	config.VersionedClient = root.ClientOrDie("shared-informers")
	config.ClientBuilder = builder{ControllerClientBuilder: config.ClientBuilder, fence: f}
}

func (f *Fence) copyOf(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(f.Wrap)
	return config
}

// StepDown stops all writes for good, and frees the lease if it is ours.
func (f *Fence) StepDown() {
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	ended := make(chan struct{})
	go func() {
		f.underWay.Wait()
		close(ended)
	}()

	var err error
	select {
	case <-ended:
		err = f.release()
	case <-time.After(gracePeriod):
		err = errors.New("a write is still under way")
	}
	if err != nil && f.election.LeaderElect {
		klog.ErrorS(err, "The lease is left to run out")
	}
}

func (f *Fence) release() error {
	if f.claim == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), gracePeriod)
	defer cancel()
	client, err := kubernetes.NewForConfig(f.unfenced)
	if err != nil {
		return err
	}
	leases := client.CoordinationV1().Leases(f.election.ResourceNamespace)
	lease, err := leases.Get(ctx, f.election.ResourceName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if holder := ptr.Deref(lease.Spec.HolderIdentity, ""); holder == "" || !bytes.Contains(f.claim, []byte(holder)) {
		return nil
	}
	lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new(""), new(int32(1))
	_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	if err == nil {
		klog.InfoS("Gave up the lease", "lease", klog.KObj(lease))
	}
	return err
}

// holdsLease reports whether this replica may write. It goes by the renew deadline, which is shorter than the
// lease, to leave time for a write to arrive. It asks the wall clock too, because the monotonic clock stands
// still while a VM is suspended. The caller holds the lock.
func (f *Fence) holdsLease() bool {
	age := max(time.Since(f.renewedAt), time.Since(f.renewedAt.Round(0)))
	return !f.election.LeaderElect || age < f.election.RenewDeadline.Duration
}

// CheckLease fails for a leader that has long failed to renew its lease, and so should have ended.
// It stands in for the framework's liveness check, which cannot be reached from outside the framework.
func (f *Fence) CheckLease(*http.Request) error {
	const tolerance = 20 * time.Second
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.claim != nil && time.Since(f.renewedAt) > f.election.LeaseDuration.Duration+tolerance {
		return errLeaseNotHeld
	}
	return nil
}

type fenced struct {
	fence *Fence
	next  http.RoundTripper
}

func (t fenced) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t fenced) RoundTrip(request *http.Request) (*http.Response, error) {
	f := t.fence
	if !core.IsWrite(request) {
		return t.next.RoundTrip(request)
	}
	f.mu.Lock()
	if f.closed {
		f.mu.Unlock()
		// An error would only be logged and retried. The process is about to end.
		<-request.Context().Done()
		return nil, request.Context().Err()
	}
	// A lease is created under its collection's path, and renewed under its own.
	leases := "/namespaces/" + f.election.ResourceNamespace + "/leases"
	if !strings.Contains(request.URL.Path, leases) && !f.holdsLease() {
		f.mu.Unlock()
		return nil, errLeaseNotHeld
	}
	f.underWay.Add(1)
	f.mu.Unlock()
	defer f.underWay.Done()

	isOurLease := strings.HasSuffix(strings.TrimSuffix(request.URL.Path, "/"+f.election.ResourceName), leases)
	if !isOurLease || request.GetBody == nil {
		return t.next.RoundTrip(request)
	}
	var claim []byte
	if body, err := request.GetBody(); err == nil {
		claim, _ = io.ReadAll(body) // The body is in memory, so reading it cannot fail.
	}
	request = request.Clone(request.Context())
	request.Header.Set("User-Agent", UserAgent+"/leader-election")
	sent := time.Now()
	response, err := t.next.RoundTrip(request)
	if err == nil && response.StatusCode < http.StatusMultipleChoices {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.claim, f.renewedAt = claim, sent
	}
	return response, err
}

// builder fences the clients of the controllers. They ask for one by ClientOrDie alone.
type builder struct {
	cloudprovider.ControllerClientBuilder
	fence *Fence
}

func (b builder) ClientOrDie(name string) kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(b.fence.copyOf(b.ConfigOrDie(name)))
}
