package state

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/fake"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// run starts a store, and lets the fake clock pass its first list.
func run(t *testing.T, driver core.Driver) *Store {
	store := New(core.Backend{Name: "lab", Driver: driver, Nodes: core.DefaultNodeSettings()})
	store.SetNodesSynced()
	var group sync.WaitGroup
	group.Go(func() { store.Run(t.Context()) })
	t.Cleanup(group.Wait)
	time.Sleep(5 * time.Second)
	return store
}

func read[T any](store *Store, get func(*snapshot.Backend) T) (value T) {
	store.Read(func(s *snapshot.Snapshot) { value = get(s.Backends[0]) })
	return value
}

func status(store *Store, scope core.Scope) snapshot.Status {
	return read(store, func(b *snapshot.Backend) snapshot.Status { return b.Status(scope) })
}

func countWithUUID(b *snapshot.Backend) int { return len(b.VMs.ByUUID(fake.UUIDA)) }

func readOf(kind snapshot.ReadKind, id string, since time.Time) snapshot.Read {
	key := snapshot.Key{Backend: "lab", Ref: core.Ref{Scope: "eu", ID: id}}
	return snapshot.Read{Kind: kind, Key: key, Since: since}
}

func listSince(t time.Time) snapshot.Read { return readOf(snapshot.ScopeList, "", t) }

func askGuest(store *Store, id string, since time.Time) {
	store.Request("", readOf(snapshot.GuestHostname, id, since))
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestMissesShareOneList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := fake.New("eu")
		store := run(t, driver)
		store.ObserveNode(fake.Node{Name: "web", On: "1"}.Object(time.Now()))
		var changes atomic.Int32
		store.Subscribe(func(change Change) { changes.Add(int32(len(change.Nodes))) })
		driver.Put(fake.VM("eu", "1", fake.UUIDA))
		missed := listSince(time.Now())
		var group sync.WaitGroup
		for range 100 {
			group.Go(func() {
				store.Await(t.Context(), "", missed)
				assert.Equal(t, 1, read(store, countWithUUID))
			})
		}
		group.Wait()
		time.Sleep(5 * time.Second)
		assert.Equal(t, 2, driver.Calls("List"))

		for range 1000 {
			store.Request("", listSince(time.Now()))
			time.Sleep(10 * time.Millisecond)
		}
		assert.LessOrEqual(t, driver.Calls("List"), 2+11, "ten seconds of misses")
		assert.EqualValues(t, 1, changes.Load(), "an unchanged VM is no change")
	})
}

func TestAFailedListKeepsWhatWasKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := fake.New("eu")
		driver.Put(fake.VM("eu", "1", fake.UUIDA))
		store := run(t, driver)
		down := errors.New("down")
		driver.SetFault("eu", func(context.Context) error { return down })
		time.Sleep(time.Minute)

		require.ErrorIs(t, status(store, "eu").Err, down)
		assert.Equal(t, 1, read(store, countWithUUID))
	})
}

func TestAScopeThatHangsHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := fake.New("eu", "us")
		driver.SetFault("eu", hang)
		store := run(t, driver)
		require.True(t, status(store, "eu").Unread())
		require.NoError(t, status(store, "us").Err)

		for i := range 10 * probesAtOnce {
			store.Request("", readOf(snapshot.VMProbe, strconv.Itoa(i), time.Now()))
		}
		probe, began := readOf(snapshot.VMProbe, "1", time.Now()), time.Now()
		probe.Ref.Scope = "us"
		require.True(t, store.Await(t.Context(), "", probe))
		require.Less(t, time.Since(began), time.Second)
		require.Equal(t, probesAtOnce+1, driver.Calls("Get"))

		store.Await(t.Context(), "", listSince(time.Now()))
		require.ErrorIs(t, status(store, "eu").LastList.Err, context.DeadlineExceeded)
	})
}

func TestAScopeIsListedForAsLongAsANodeNamesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := fake.New("eu")
		driver.Character.OpenScopes = true
		driver.Put(fake.VM("us", "1", fake.UUIDA))
		store := run(t, driver)
		store.ObserveNode(fake.Node{Name: "far", ProviderID: "fake://us/1"}.Object(time.Now()))
		time.Sleep(5 * time.Minute)
		assert.Equal(t, 1, read(store, countWithUUID))

		store.ForgetNode("far")
		time.Sleep(2 * time.Minute)
		assert.Zero(t, read(store, countWithUUID))
		assert.Equal(t, []core.Scope{"eu"}, read(store, (*snapshot.Backend).Scopes))
	})
}

func TestGuestsAreAskedAFewAtATimeAndOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := fake.New("eu")
		for i := range 20 {
			driver.Put(fake.VM("eu", strconv.Itoa(i), ""))
		}
		store := run(t, driver)
		driver.SetFault("eu", hang)
		since := time.Now()
		for range 3 {
			for i := range 20 {
				askGuest(store, strconv.Itoa(i), since)
			}
			time.Sleep(time.Second)
			assert.Equal(t, vmReadsAtOnce, driver.Calls("GuestHostname"))
		}
		time.Sleep(time.Hour)
		assert.Equal(t, 20, driver.Calls("GuestHostname"))
	})
}

func TestAFailingGuestKeepsItsHostname(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := fake.New("eu")
		vm := fake.VM("eu", "1", "")
		driver.Put(vm)
		driver.SetGuestHostname(vm.Ref, "web")
		store := run(t, driver)
		askUnder := func(fault error) snapshot.Result[string] {
			driver.SetFault("eu", func(context.Context) error { return fault })
			askGuest(store, "1", time.Now())
			time.Sleep(time.Second)
			return read(store, func(b *snapshot.Backend) snapshot.Result[string] { return b.GuestHostname(vm.Ref) })
		}
		askUnder(nil)
		assert.Equal(t, "web", askUnder(errors.New("agent away")).Value)

		askUnder(fmt.Errorf("403: %w", core.ErrDenied))
		assert.True(t, askUnder(nil).Denied())
		assert.Equal(t, 3, driver.Calls("GuestHostname"))
		time.Sleep(snapshot.DeniedBackoff)
		assert.NoError(t, askUnder(nil).Err)
	})
}

// deaf is a watch that gives the VMs when it starts, and then misses every change.
type deaf struct {
	*fake.Driver
	starts atomic.Int32
}

func (d *deaf) Watch(ctx context.Context, sink core.Sink) {
	d.starts.Add(1)
	vms, err := d.List(ctx, "eu")
	for _, vm := range vms {
		sink.Put(vm)
	}
	sink.Status("eu", err)
}

func TestAWatchThatMissedAChangeStartsAgain(t *testing.T) {
	first, second := fake.VM("eu", "1", fake.UUIDA), fake.VM("eu", "2", fake.UUIDA)
	for name, c := range map[string]struct {
		change      func(*fake.Driver)
		starts, vms int
	}{
		"no change":    {func(*fake.Driver) {}, 1, 1},
		"a new VM":     {func(d *fake.Driver) { d.Put(second) }, 2, 2},
		"a deleted VM": {func(d *fake.Driver) { d.Remove(first.Ref) }, 2, 0},
		"a changed VM": {func(d *fake.Driver) { d.Put(fake.VM("eu", "1", fake.UUIDB)) }, 2, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			driver := &deaf{Driver: fake.New("eu")}
			driver.Put(first)
			store := run(t, driver)
			c.change(driver.Driver)
			time.Sleep(watchCheckInterval + time.Minute)
			assert.Equal(t, c.vms, read(store, countWithUUID), name)
			time.Sleep(time.Hour)
			assert.EqualValues(t, c.starts, driver.starts.Load(), name)
			assert.NoError(t, status(store, "eu").Err, name)
		})
	}
}
