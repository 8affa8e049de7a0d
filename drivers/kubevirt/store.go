package kubevirt

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/hyperccm/hyperccm/drivers/internal/objects"
)

// watchLife bounds how long a watch can stall unnoticed. The next resumes where it left off.
const watchLife = 2 * time.Minute

// retries is far below client-go's 30 s, as new Nodes wait while a watch is down.
var retries = wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 5, Cap: 3 * time.Second}

// store holds the trimmed objects of one resource, fed by a cache.Reflector.
// Unlike an informer, it knows at every moment whether it is current.
type store[T object] struct {
	resource resource[T]
	// changed and statusChanged are called with mu held.
	changed       func(name string)
	statusChanged func()

	mu       *sync.Mutex
	objects  map[string]T
	watching bool
	err      error
}

func newStore[T object](r resource[T], mu *sync.Mutex, changed func(string), statusChanged func()) *store[T] {
	return &store[T]{resource: r, mu: mu, changed: changed, statusChanged: statusChanged, objects: map[string]T{}}
}

func (s *store[T]) run(ctx context.Context) {
	var kind T
	backoff := retries
	reflector := cache.NewReflectorWithOptions(
		objects.PlainList{ListWatch: &cache.ListWatch{ListWithContextFunc: s.list, WatchFuncWithContext: s.watch}}, kind, s,
		cache.ReflectorOptions{Name: s.resource.name, TypeDescription: s.resource.name, Backoff: &backoff})
	// The reflector would log every failed try. The core logs an outage once.
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).V(2))
	_ = retries.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		_ = reflector.ListAndWatchWithContext(ctx) // Reported by list and watch.
		return false, nil
	})
}

// list ignores the reflector's options, which would ask for one unpaged list.
func (s *store[T]) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	objects, version, err := s.resource.listAll(ctx)
	if err != nil {
		s.setStatus(ctx, err)
		return nil, err
	}
	list := &internalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: version}}
	for _, item := range objects {
		list.Items = append(list.Items, item)
	}
	return list, nil
}

// watch bounds the wait for the server's first answer, and the life of the watch.
func (s *store[T]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.TimeoutSeconds = ptr.To(int64(watchLife.Seconds()))
	callCtx, cancel := context.WithTimeout(ctx, watchLife+callTimeout)
	unanswered := time.AfterFunc(callTimeout, cancel)
	stream, err := s.resource.watch(callCtx, options)
	unanswered.Stop()
	// client-go hides a connection that keeps closing behind an empty watch.
	if _, opened := stream.(*watch.StreamWatcher); err == nil && !opened {
		err = errNotKubernetes
	}
	if err != nil {
		cancel()
		err = explainRead(err)
		s.setStatus(ctx, err)
		return nil, err
	}
	s.setStatus(ctx, nil)
	return boundedWatch{Interface: stream, cancel: cancel}, nil
}

type boundedWatch struct {
	watch.Interface
	cancel context.CancelFunc
}

func (w boundedWatch) Stop() {
	w.Interface.Stop()
	w.cancel()
}

func (s *store[T]) setStatus(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return // Shutting down is no outage.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watching, s.err = err == nil, err
	s.statusChanged()
}

// The rest implements cache.ReflectorStore.

func (s *store[T]) Add(item any) error { return s.Update(item) }

func (s *store[T]) Update(item any) error {
	return s.apply(item, func(found T) { s.objects[found.GetName()] = s.resource.trim(found) })
}

func (s *store[T]) Delete(item any) error {
	return s.apply(item, func(found T) { delete(s.objects, found.GetName()) })
}

func (s *store[T]) Replace(items []any, _ string) error {
	objects := make(map[string]T, len(items))
	for _, item := range items {
		if found, ok := item.(T); ok {
			objects[found.GetName()] = found
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.objects
	s.objects = objects
	for name := range objects {
		delete(before, name)
		s.changed(name)
	}
	for name := range before {
		s.changed(name)
	}
	return nil
}

func (s *store[T]) Resync() error { return nil }

func (s *store[T]) apply(item any, change func(T)) error {
	found, ok := item.(T)
	if !ok {
		return fmt.Errorf("a watch of %s sent a %T", s.resource.name, item)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	change(found)
	s.changed(found.GetName())
	return nil
}
