package vsphere

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

const (
	// quietWait is how long vCenter holds a wait that has nothing to report. Each wait keeps the session alive.
	quietWait = time.Minute

	firstPause, longestPause = 250 * time.Millisecond, 15 * time.Second
)

// mirror keeps a sink current with one vCenter, through one watch after another.
type mirror struct {
	*vCenter
	sink core.Sink

	mu sync.Mutex
	// inventory is nil while no watch has read all of it.
	inventory inventory
	tagging   *tagging
	// shown holds the VMs that the sink has.
	shown sets.Set[reference]
}

func (v *vCenter) watch(ctx context.Context, sink core.Sink) {
	m := &mirror{vCenter: v, sink: sink, shown: sets.New[reference]()}
	var polling sync.WaitGroup
	defer polling.Wait()
	if v.tags.isNeeded() {
		polling.Go(func() { wait.UntilWithContext(ctx, m.pollTags, v.tags.interval) })
	}
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		err := v.link.Load().try(core.AsRead(ctx), m.follow)
		m.mu.Lock()
		m.inventory = nil
		m.mu.Unlock()
		if err != nil && ctx.Err() == nil {
			sink.Status(v.scope, err)
		}
		if time.Since(began) > 2*pause {
			pause = firstPause
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(pause, 0.2)):
		}
	}
}

func (m *mirror) pollTags(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	m.tags.recent(ctx, m.link.Load())
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.inventory != nil && m.tagging != m.tags.latest() {
		m.showAll()
	}
}

// follow runs one watch until it fails. It returns nil when it is time to look for a missing datacenter again.
func (m *mirror) follow(ctx context.Context, s *session) error {
	setUp, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := m.survey(setUp, s)
	if err != nil {
		return err
	}
	created, err := methods.CreatePropertyCollector(setUp, s,
		&types.CreatePropertyCollector{This: s.ServiceContent.PropertyCollector})
	if err != nil {
		return err
	}
	collector := created.Returnval
	defer tidy(func(ctx context.Context) error {
		_, err := methods.DestroyPropertyCollector(ctx, s, &types.DestroyPropertyCollector{This: collector})
		return err
	})
	if _, err := methods.CreateFilter(setUp, s, &types.CreateFilter{This: collector, Spec: found.filter}); err != nil {
		return err
	}
	m.tags.recent(setUp, m.link.Load())

	// The first wait is not held, as a datacenter with no VMs has nothing to report.
	request := &types.WaitForUpdatesEx{
		This: collector, Options: &types.WaitOptions{MaxWaitSeconds: new(int32(0)), MaxObjectUpdates: pageSize},
	}
	for began := time.Now(); found.partial == nil || time.Since(began) < quietWait; {
		if err := m.catchUp(ctx, s, request, found); err != nil {
			return err
		}
		request.Options.MaxWaitSeconds = new(int32(quietWait / time.Second))
	}
	return nil
}

// catchUp waits for one set of changes, and shows it once it is whole.
func (m *mirror) catchUp(ctx context.Context, s *session, request *types.WaitForUpdatesEx, found survey) error {
	changed := sets.New[reference]()
	for isPartOfMore := true; isPartOfMore; {
		ctx, cancel := context.WithTimeout(ctx, time.Duration(*request.Options.MaxWaitSeconds)*time.Second+callTimeout)
		answer, err := methods.WaitForUpdatesEx(ctx, s, request)
		cancel()
		if err != nil {
			return err
		}
		updates := answer.Returnval
		if updates == nil {
			break
		}
		request.Version, isPartOfMore = updates.Version, updates.Truncated != nil && *updates.Truncated
		m.mu.Lock()
		err = found.inventory.apply(updates, changed)
		m.mu.Unlock()
		if err := errors.Join(err, limit.CheckItems(len(found.inventory))); err != nil {
			return err
		}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.inventory == nil {
		m.inventory = found.inventory
		m.showAll()
		m.sink.Status(m.scope, found.partial)
		return nil
	}
	for ref := range changed {
		// A change to a host or a folder may be one to any VM.
		if ref.Type != vmKind {
			m.showAll()
			return nil
		}
	}
	m.show(changed)
	return nil
}

func (inv inventory) apply(updates *types.UpdateSet, changed sets.Set[reference]) error {
	for _, filter := range updates.FilterSet {
		for _, update := range filter.ObjectSet {
			if err := faultOf(update.MissingSet); errors.Is(err, errSessionEnded) {
				return err
			}
			changed.Insert(update.Obj)
			if update.Kind != types.ObjectUpdateKindModify {
				delete(inv, update.Obj)
			}
			if update.Kind == types.ObjectUpdateKindLeave {
				continue
			}
			o := inv.at(update.Obj)
			for _, change := range update.ChangeSet {
				o.set(change.Name, change.Val)
			}
			for _, missing := range update.MissingSet {
				o.set(missing.Path, nil)
			}
		}
	}
	return nil
}

func (m *mirror) showAll() {
	m.tagging = m.tags.latest()
	m.setHosts(m.inventory, true)
	m.sink.SetHosts(m.scope, m.knownHosts())
	m.show(m.shown.Union(sets.KeySet(m.inventory)))
}

// show puts before it removes, so that a VM that was registered again is never absent.
func (m *mirror) show(refs sets.Set[reference]) {
	var left []reference
	for ref := range refs {
		if o := m.inventory[ref]; ref.Type == vmKind && o != nil && !o.template {
			m.sink.Put(m.describe(m.inventory, m.tagging, ref))
			m.shown.Insert(ref)
		} else if m.shown.Has(ref) {
			left = append(left, ref)
		}
	}
	for _, ref := range left {
		m.sink.Remove(core.Ref{Scope: m.scope, ID: ref.Value})
		m.shown.Delete(ref)
	}
}
