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
	guestWorkers = 8
	// deniedFor is how long no guest is asked after the platform refused.
	deniedFor = time.Minute
)

// Answer is what a guest agent said.
type Answer struct {
	// Hostname is empty if the guest has never given one.
	Hostname string
	// AskedAt is zero if the guest has not been asked.
	AskedAt time.Time
}

// Guests asks guest agents for their hostnames, a few at a time, and only when
// told to.
type Guests struct {
	namer    core.GuestNamer // Nil if the platform has no guest agent.
	answered func()
	log      klog.Logger

	mu       sync.Mutex
	queue    workqueue.TypedInterface[core.Ref]
	asking   map[core.Ref]*core.VM
	answers  map[core.Ref]Answer
	denied   error
	deniedAt time.Time
}

func newGuests(driver core.Driver, answered func(), log klog.Logger) *Guests {
	namer, _ := driver.(core.GuestNamer)
	return &Guests{
		namer:    namer,
		answered: answered,
		log:      log,
		queue:    workqueue.NewTyped[core.Ref](),
		asking:   map[core.Ref]*core.VM{},
		answers:  map[core.Ref]Answer{},
	}
}

// CanAsk reports whether a VM's guest could answer now.
func CanAsk(vm *core.VM) bool { return vm.GuestAgent && vm.State == core.Running }

// Answer returns what the VM's guest last said.
func (g *Guests) Answer(ref core.Ref) Answer {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.answers[ref]
}

// Denied says why guests cannot be asked, or returns nil.
func (g *Guests) Denied() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.denied
}

// Ask asks the VM's guest, unless it was asked at t or later. It does not wait.
func (g *Guests) Ask(vm *core.VM, t time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.asking[vm.Ref] == nil && g.answers[vm.Ref].AskedAt.Before(t) && !g.recentlyDenied() {
		g.asking[vm.Ref] = vm
		g.queue.Add(vm.Ref)
	}
}

func (g *Guests) recentlyDenied() bool {
	return g.denied != nil && time.Since(g.deniedAt) < deniedFor
}

func (g *Guests) forget(ref core.Ref) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.answers, ref)
	delete(g.asking, ref)
}

func (g *Guests) run(ctx context.Context) {
	context.AfterFunc(ctx, g.queue.ShutDown)
	var group sync.WaitGroup
	for range guestWorkers {
		group.Go(func() {
			for {
				ref, closed := g.queue.Get()
				if closed {
					return
				}
				g.ask(ctx, ref)
				g.queue.Done(ref)
				g.answered()
			}
		})
	}
	group.Wait()
}

func (g *Guests) ask(ctx context.Context, ref core.Ref) {
	g.mu.Lock()
	vm := g.asking[ref]
	if g.recentlyDenied() {
		delete(g.asking, ref)
		vm = nil
	}
	g.mu.Unlock()
	if vm == nil {
		return
	}

	answer := Answer{AskedAt: time.Now()}
	var err error
	if g.namer != nil {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		answer.Hostname, err = g.namer.GuestHostname(ctx, *vm)
		cancel()
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	if g.asking[ref] != vm {
		return // The VM stopped or went meanwhile.
	}
	delete(g.asking, ref)
	switch {
	case errors.Is(err, core.ErrDenied):
		if g.denied == nil {
			g.log.Error(err, "Matching by guest hostname is off until this right is granted")
		}
		g.denied, g.deniedAt = err, time.Now()
		return
	case err != nil:
		// Dropping the old answer could turn two VMs with one hostname into a match.
		g.log.V(2).Info("Guest agent did not answer", "vm", ref, "err", err)
		answer.Hostname = g.answers[ref].Hostname
	default:
		g.denied = nil
	}
	g.answers[ref] = answer
}
