package inventory

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
)

const (
	askWorkers = 8
	// askTimeout leaves room for a driver that queues its calls to spare a host.
	askTimeout = 90 * time.Second
	// deniedFor is how long a VM is not asked about after the platform refused.
	deniedFor = time.Minute
)

// Answer is the outcome of asking about one VM.
type Answer[T any] struct {
	// Value is the last good one, if Err is set. Dropping a hostname could turn
	// two VMs that share it into a match.
	Value T
	Err   error
	// AskedAt is zero if the VM has not been asked about.
	AskedAt time.Time
}

// Denied reports whether the platform refused to answer.
func (a Answer[T]) Denied() bool { return errors.Is(a.Err, core.ErrDenied) }

// Asker puts one question, too costly for a list, about single VMs: a few at a
// time, in the background, and only when told to.
type Asker[T any] struct {
	question string
	ask      func(ctx context.Context, vm core.VM, since time.Time) (T, error)
	answered func(core.Ref)
	queue    workqueue.TypedInterface[core.Ref]

	mu         sync.Mutex
	asking     map[core.Ref]*request
	answers    map[core.Ref]Answer[T]
	warnDenied sync.Once
}

type request struct {
	vm    *core.VM
	since time.Time
}

func newAsker[T any](question string, answered func(core.Ref), ask func(context.Context, core.VM, time.Time) (T, error)) *Asker[T] {
	return &Asker[T]{
		question: question,
		ask:      ask,
		answered: answered,
		queue:    workqueue.NewTyped[core.Ref](),
		asking:   map[core.Ref]*request{},
		answers:  map[core.Ref]Answer[T]{},
	}
}

// Answer returns the latest answer about a VM.
func (a *Asker[T]) Answer(ref core.Ref) Answer[T] {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.answers[ref]
}

// Ask asks about the VM, unless that was done at since or later. It does not wait.
func (a *Asker[T]) Ask(vm *core.VM, since time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	last := a.answers[vm.Ref]
	if a.asking[vm.Ref] != nil || !last.AskedAt.Before(since) || last.Denied() && time.Since(last.AskedAt) < deniedFor {
		return
	}
	a.asking[vm.Ref] = &request{vm: vm, since: since}
	a.queue.Add(vm.Ref)
}

// busy reports whether an answer is on its way.
func (a *Asker[T]) busy() bool {
	if a == nil {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.asking) > 0
}

// forget drops the answer about a VM, and any that is on its way. A nil Asker has none.
func (a *Asker[T]) forget(ref core.Ref) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.answers, ref)
	delete(a.asking, ref)
}

// run serves requests until ctx ends. A nil Asker has none.
func (a *Asker[T]) run(ctx context.Context) {
	if a == nil {
		return
	}
	context.AfterFunc(ctx, a.queue.ShutDown)
	var group sync.WaitGroup
	for range askWorkers {
		group.Go(func() {
			for {
				ref, closed := a.queue.Get()
				if closed {
					return
				}
				a.serve(ctx, ref)
				a.queue.Done(ref)
				a.answered(ref)
			}
		})
	}
	group.Wait()
}

func (a *Asker[T]) serve(ctx context.Context, ref core.Ref) {
	a.mu.Lock()
	asked := a.asking[ref]
	a.mu.Unlock()
	if asked == nil || ctx.Err() != nil {
		return
	}

	answer := Answer[T]{AskedAt: time.Now()}
	callCtx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	answer.Value, answer.Err = a.ask(callCtx, *asked.vm, asked.since)

	a.mu.Lock()
	defer a.mu.Unlock()
	if a.asking[ref] != asked {
		return // The VM changed meanwhile.
	}
	delete(a.asking, ref)
	last := a.answers[ref]
	if answer.Err != nil {
		answer.Value = last.Value
	}
	a.answers[ref] = answer

	switch log := klog.FromContext(ctx); {
	case answer.Denied():
		a.warnDenied.Do(func() { log.Error(answer.Err, "A right is lacking; going on without it", "question", a.question) })
	case answer.Err != nil && last.Err == nil && ctx.Err() == nil:
		log.Info("No answer about a VM; keeping what is known", "question", a.question, "vm", ref.String(), "err", answer.Err)
	}
}
