package state

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

const (
	getTimeout = 10 * time.Second
	// vmReadTimeout leaves room for a driver that queues its calls to spare a host.
	vmReadTimeout = 90 * time.Second
	vmReadsAtOnce = 8
	probesAtOnce  = 16
	// maxHostname is the length of the longest DNS name, with its final dot.
	maxHostname = 254
)

// Request starts those of the reads that the snapshot does not answer already. It does not wait.
// The named Node, if any, is planned again when each ends.
func (s *Store) Request(node string, reads ...snapshot.Read) { s.request(node, reads) }

// Await makes the reads that a write needs, and waits for them. They jump their queues, because
// in a long one the first answer would be stale before the last had come. It reports false if ctx ends first.
func (s *Store) Await(ctx context.Context, node string, reads ...snapshot.Read) bool {
	answers := s.request(node, reads)
	for _, read := range reads {
		s.reads.hurry(read)
	}
	for _, done := range answers {
		select {
		case <-ctx.Done():
			return false
		case <-done:
		}
	}
	return true
}

func (s *Store) request(node string, reads []snapshot.Read) (done []<-chan struct{}) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, read := range reads {
		// Every plan of an unmatched Node asks for a survey, so that wakes the Nodes only when it has news.
		if read.Kind == snapshot.GuestSurvey {
			done = append(done, s.reads.want(read, ""))
		} else if !s.inventories[read.Backend].backend.Answers(read, time.Now()) {
			done = append(done, s.reads.want(read, node))
		}
	}
	return done
}

// Busy reports whether the first read of a scope, or a read that a plan wants of a VM, is still under way.
func (s *Store) Busy() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, inv := range s.inventories {
		if inv.unread() {
			return true
		}
	}
	return s.reads.busy(func(kind snapshot.ReadKind) bool {
		return kind != snapshot.ScopeList && kind != snapshot.FirstUUID
	})
}

func (s *Store) pace(read snapshot.Read) pace {
	switch read.Kind {
	case snapshot.ScopeList:
		return pace{atOnce: 1, pause: max(s.inventories[read.Backend].backend.Traits.CallPause, listPause)}
	case snapshot.GuestSurvey:
		return pace{atOnce: 1, pause: surveyPause}
	case snapshot.VMProbe:
		return pace{atOnce: probesAtOnce}
	default:
		return pace{atOnce: vmReadsAtOnce}
	}
}

// perform makes one read, and puts its answer into the snapshot. A plan asks only for what the driver can do.
func (s *Store) perform(ctx context.Context, read snapshot.Read) Change {
	inv := s.inventories[read.Backend]
	ctx = klog.NewContext(ctx, inv.log)
	switch read.Kind {
	case snapshot.ScopeList:
		return inv.list(ctx, read.Ref.Scope)
	case snapshot.VMProbe:
		return inv.probe(ctx, read)
	case snapshot.GuestSurvey:
		return inv.survey(read)
	default:
		return inv.readVM(ctx, read)
	}
}

func (inv *inventory) get(ctx context.Context, ref core.Ref, since time.Time) (core.VM, error) {
	ctx, cancel := context.WithTimeout(ctx, getTimeout)
	defer cancel()
	if sharer, ok := inv.backend.Driver.(core.ListSharer); ok {
		return sharer.GetSince(ctx, ref, since)
	}
	return inv.backend.Driver.Get(ctx, ref)
}

// probe reads a Node's VM and then, unless that runs, the hosts on whose word its state relies.
func (inv *inventory) probe(ctx context.Context, read snapshot.Read) Change {
	probe := snapshot.Probe{Began: time.Now()}
	vm, err := inv.get(ctx, read.Ref, read.Since)
	probe.Err, probe.Ended = err, time.Now()
	if err == nil {
		probe.VM = &vm
	}
	if err == nil && (vm.State != core.Running || read.WithHosts) {
		inv.getHost(ctx, read.Ref.Scope, vm.Host)
		if read.LastHost != vm.Host {
			inv.getHost(ctx, read.Ref.Scope, read.LastHost)
		}
	}
	change := inv.refreshHosts(read.Ref.Scope)
	inv.store.write(func() { inv.backend.AddProbe(read.Ref, probe) })
	return change
}

func (inv *inventory) getHost(ctx context.Context, scope core.Scope, name string) {
	getter, ok := inv.backend.Driver.(core.HostGetter)
	if !ok || name == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, getTimeout)
	defer cancel()
	host, err := getter.GetHost(ctx, scope, name)
	if err != nil {
		host = core.Host{Name: name, State: core.HostUnreachable, Cause: err.Error()}
	}
	inv.store.write(func() {
		if errors.Is(err, core.ErrDenied) {
			inv.backend.HideHost(scope, name)
		} else {
			inv.backend.PutHost(scope, host, time.Now())
		}
	})
}

// readVM reads a fact about a VM of the inventory that is too costly for a list.
func (inv *inventory) readVM(ctx context.Context, read snapshot.Read) Change {
	var vm *core.VM
	inv.store.Read(func(*snapshot.Snapshot) { vm = inv.backend.VMs.Get(read.Ref) })
	if vm == nil || read.Kind == snapshot.FirstUUID && !vm.UUIDQueued {
		return Change{}
	}
	ctx, cancel := context.WithTimeout(ctx, vmReadTimeout)
	defer cancel()
	store := inv.ask(ctx, read, *vm)
	return inv.updateVM(read.Ref, func() bool {
		// If a list has changed the VM meanwhile, the answer is about an earlier version.
		valid := inv.backend.StillValid(read.Kind, vm)
		if valid {
			store()
		}
		return valid
	})
}

// ask makes the call of readVM, and returns what stores its answer while the lock is held.
func (inv *inventory) ask(ctx context.Context, read snapshot.Read, vm core.VM) (store func()) {
	b, ref := inv.backend, read.Ref
	began := time.Now()
	switch read.Kind {
	case snapshot.GuestHostname:
		hostname, err := b.Driver.(core.GuestNamer).GuestHostname(ctx, vm)
		if len(hostname) > maxHostname { // A guest must not fill the memory with its answer.
			err = fmt.Errorf("the guest's hostname has %d bytes, and the limit is %d", len(hostname), maxHostname)
		}
		return func() { b.SetGuestHostname(ref, next(inv, read, b.GuestHostname(ref), began, hostname, err)) }
	case snapshot.GuestAddresses:
		addresses, err := b.Driver.(core.GuestAddresser).GuestAddresses(ctx, vm)
		return func() { b.GuestAddresses[ref] = next(inv, read, b.GuestAddresses[ref], began, addresses, err) }
	case snapshot.Fenceable:
		err := b.Driver.(core.Fencer).CanFence(ctx, vm)
		return func() { b.Fenceable[ref] = snapshot.Result[struct{}]{Err: err, Began: began} }
	case snapshot.LiveVM:
		live, err := inv.get(ctx, ref, began)
		return func() { b.LiveVMs[ref] = next(inv, read, b.LiveVMs[ref], began, live, err) }
	default:
	}
	whole, err := b.Driver.(core.Completer).Complete(ctx, vm, read.Since)
	if read.Kind == snapshot.FirstUUID {
		return func() { b.ResolveUUID(ref, snapshot.Result[core.VM]{Value: whole, Err: err}, time.Now()) }
	}
	return func() { b.SetDetails(ref, next(inv, read, b.Details[ref], began, whole, err), time.Now()) }
}

// next returns the result that follows the last. A failure keeps the last good value, and is logged when it begins.
func next[T any](
	inv *inventory, read snapshot.Read, last snapshot.Result[T], began time.Time, value T, err error,
) snapshot.Result[T] {
	if err == nil {
		return snapshot.Result[T]{Value: value, Began: began}
	}
	result := snapshot.Result[T]{Value: last.Value, Err: err, Began: began}
	switch {
	case result.Denied() && !inv.warnedDenied[read.Kind]:
		inv.warnedDenied[read.Kind] = true
		inv.log.Error(err, "A permission is missing; going on without it", "question", read.Kind)
	case !result.Denied() && last.Err == nil && !errors.Is(err, context.Canceled):
		inv.log.Info("No answer about a VM; keeping what is known",
			"question", read.Kind, "vm", read.Ref.String(), "err", err)
	}
	return result
}
