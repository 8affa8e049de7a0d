package state

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

const (
	fetchWorkers = 8
	// fetchTimeout leaves room for a driver that queues its calls to spare a host.
	fetchTimeout = 90 * time.Second
	// deniedBackoff is how long a VM is not asked about after the platform refused.
	deniedBackoff = time.Minute
)

// fetcher reads one kind of fact about single VMs: a few at a time, in the background, and only on request.
type fetcher interface {
	// request does not wait. The store's lock is held.
	request(ref core.Ref, since time.Time)
	// fetchNow is for a caller with workers of its own. The store's lock is not held.
	fetchNow(ctx context.Context, ref core.Ref, since time.Time)
	busy() bool
	run(ctx context.Context)
}

func newFetchers(inv *inventory) map[snapshot.FetchKind]fetcher {
	backend, fetchers := inv.backend, map[snapshot.FetchKind]fetcher{}
	addFetcher(fetchers, inv, snapshot.LiveVM, resultsIn(backend.LiveVMs), func(ctx context.Context, vm core.VM, _ time.Time) (core.VM, error) {
		return inv.get(ctx, vm.Ref, time.Now())
	})
	if guests, ok := backend.Driver.(core.GuestNamer); ok {
		hostnames := results[string]{get: backend.GuestHostname, set: backend.SetGuestHostname}
		addFetcher(fetchers, inv, snapshot.GuestHostname, hostnames, func(ctx context.Context, vm core.VM, _ time.Time) (string, error) {
			return checkHostname(guests.GuestHostname(ctx, vm))
		})
	}
	if guests, ok := backend.Driver.(core.GuestAddresser); ok {
		addFetcher(fetchers, inv, snapshot.GuestAddresses, resultsIn(backend.GuestAddresses), func(ctx context.Context, vm core.VM, _ time.Time) ([]core.Address, error) {
			return guests.GuestAddresses(ctx, vm)
		})
	}
	if completer, ok := backend.Driver.(core.Completer); ok {
		details := resultsIn(backend.Details)
		details.set = func(ref core.Ref, result snapshot.Result[core.VM]) { backend.SetDetails(ref, result, time.Now()) }
		addFetcher(fetchers, inv, snapshot.Details, details, completer.Complete)
	}
	return fetchers
}

// maxHostname is the length of the longest DNS name, with its final dot.
const maxHostname = 254

// checkHostname keeps a guest from filling the memory with its answer.
func checkHostname(hostname string, err error) (string, error) {
	if len(hostname) > maxHostname {
		return "", fmt.Errorf("the guest's hostname has %d bytes, and the limit is %d", len(hostname), maxHostname)
	}
	return hostname, err
}

type fetchFunc[T any] func(ctx context.Context, vm core.VM, since time.Time) (T, error)

// results is a part of the snapshot, so the store's lock guards it.
type results[T any] struct {
	get func(core.Ref) snapshot.Result[T]
	set func(core.Ref, snapshot.Result[T])
}

func resultsIn[T any](stored map[core.Ref]snapshot.Result[T]) results[T] {
	return results[T]{
		get: func(ref core.Ref) snapshot.Result[T] { return stored[ref] },
		set: func(ref core.Ref, result snapshot.Result[T]) { stored[ref] = result },
	}
}

func addFetcher[T any](to map[snapshot.FetchKind]fetcher, inv *inventory, kind snapshot.FetchKind, results results[T], fetch fetchFunc[T]) {
	to[kind] = &asyncFetcher[T]{inv: inv, kind: kind, fetch: fetch, results: results, queue: workqueue.NewTyped[core.Ref](), pending: map[core.Ref]time.Time{}}
}

type asyncFetcher[T any] struct {
	inv        *inventory
	kind       snapshot.FetchKind
	fetch      fetchFunc[T]
	results    results[T]
	queue      workqueue.TypedInterface[core.Ref]
	warnDenied sync.Once

	mu sync.Mutex
	// pending holds, for each VM that is queued or being read, how fresh the fact must be.
	pending map[core.Ref]time.Time
}

func (f *asyncFetcher[T]) request(ref core.Ref, since time.Time) {
	last := f.results.get(ref)
	if !last.Began.Before(since) || last.Denied() && time.Since(last.Began) < deniedBackoff {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, pending := f.pending[ref]; !pending {
		f.pending[ref] = since
		f.queue.Add(ref)
	}
}

func (f *asyncFetcher[T]) busy() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.pending) > 0
}

func (f *asyncFetcher[T]) run(ctx context.Context) {
	work(ctx, f.queue, func(ctx context.Context, ref core.Ref) {
		f.mu.Lock()
		since := f.pending[ref]
		f.mu.Unlock()
		f.fetchNow(ctx, ref, since)
	})
}

// work serves a queue of VMs, a few at a time, until ctx ends.
func work(ctx context.Context, queue workqueue.TypedInterface[core.Ref], serve func(context.Context, core.Ref)) {
	context.AfterFunc(ctx, queue.ShutDown)
	var group sync.WaitGroup
	for range fetchWorkers {
		group.Go(func() {
			for {
				ref, closed := queue.Get()
				if closed || ctx.Err() != nil {
					return
				}
				serve(ctx, ref)
				queue.Done(ref)
			}
		})
	}
	group.Wait()
}

func (f *asyncFetcher[T]) fetchNow(ctx context.Context, ref core.Ref, since time.Time) {
	var vm *core.VM
	f.inv.store.Read(func(*snapshot.Snapshot) { vm = f.inv.backend.VMs.Get(ref) })

	result := snapshot.Result[T]{Began: time.Now()}
	if vm != nil {
		callCtx, cancel := context.WithTimeout(ctx, fetchTimeout)
		defer cancel()
		result.Value, result.Err = f.fetch(callCtx, *vm, since)
	}

	var last snapshot.Result[T]
	f.inv.updateVM(ref, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.pending, ref)
		last = f.results.get(ref)
		if result.Err != nil {
			result.Value = last.Value
		}
		if f.inv.backend.StillValid(f.kind, vm) {
			f.results.set(ref, result)
		}
		return true
	})

	switch log := klog.FromContext(ctx); {
	case result.Denied():
		f.warnDenied.Do(func() { log.Error(result.Err, "A permission is missing; going on without it", "question", f.kind) })
	case result.Err != nil && last.Err == nil && ctx.Err() == nil:
		log.Info("No answer about a VM; keeping what is known", "question", f.kind, "vm", ref.String(), "err", result.Err)
	}
}
