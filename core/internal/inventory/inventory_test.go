package inventory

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
)

const someUUID = "aaaaaaa1-0000-4000-8000-000000000001"

// run starts an inventory, and lets the fake clock pass its first list.
func run(t *testing.T, driver core.Driver) (inv *Inventory, changes *atomic.Int32) {
	changes = new(atomic.Int32)
	inv = New(core.Backend{Name: "lab", Driver: driver, Nodes: core.DefaultNodeSettings()}, Listener{VM: func(core.Ref) { changes.Add(1) }, View: func() {}})
	var group sync.WaitGroup
	group.Go(func() { inv.Run(t.Context()) })
	t.Cleanup(group.Wait)
	time.Sleep(5 * time.Second)
	return inv, changes
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestIndexForgetsOldKeys(t *testing.T) {
	index := NewIndex("eu")
	vm := fake.VM("eu", "1", someUUID)
	vm.Name, vm.Hostname = "Old", "old.example.com"
	assert.True(t, index.Put(vm))
	assert.False(t, index.Put(vm))
	assert.Len(t, index.ByName("OLD"), 1)
	assert.Len(t, index.ByHostname("old"), 1)

	vm.Name, vm.Hostname, vm.UUID = "new", "", ""
	assert.True(t, index.Put(vm))
	assert.Len(t, index.ByName("new"), 1)
	for _, stale := range [][]*core.VM{index.ByName("old"), index.ByHostname("old"), index.ByUUID(someUUID), index.ByUUID(""), index.ByHostname("")} {
		assert.Empty(t, stale)
	}
}

func TestMissesShareOneList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := fake.New("eu")
		inv, changes := run(t, driver)
		driver.Put(fake.VM("eu", "1", ""))
		missed := time.Now()
		var group sync.WaitGroup
		for range 100 {
			group.Go(func() {
				inv.Refresh(missed)
				index, err := inv.ListedSince(t.Context(), "eu", missed)
				if assert.NoError(t, err) {
					assert.Len(t, index.All(), 1)
				}
			})
		}
		group.Wait()
		time.Sleep(5 * time.Second)
		assert.Equal(t, 2, driver.Calls("List"))

		for range 1000 {
			inv.Refresh(time.Now())
			time.Sleep(10 * time.Millisecond)
		}
		assert.LessOrEqual(t, driver.Calls("List"), 2+11, "ten seconds of misses")
		assert.EqualValues(t, 1, changes.Load(), "an unchanged VM is no change")
	})
}

func TestAFailedListKeepsWhatWasKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := fake.New("eu")
		driver.Put(fake.VM("eu", "1", someUUID))
		inv, _ := run(t, driver)
		down := errors.New("down")
		driver.SetFault("eu", func(context.Context) error { return down })
		time.Sleep(time.Minute)

		status, _ := inv.Index.Status("eu")
		require.ErrorIs(t, status.Err, down)
		assert.Len(t, inv.Index.ByUUID(someUUID), 1)
	})
}

func TestAScopeThatHangsHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := fake.New("eu", "us")
		driver.SetFault("eu", hang)
		inv, _ := run(t, driver)
		eu, _ := inv.Index.Status("eu")
		us, _ := inv.Index.Status("us")
		require.ErrorIs(t, eu.Err, ErrNotRead)
		require.NoError(t, us.Err)

		_, err := inv.Get(t.Context(), core.Ref{Scope: "eu", ID: "1"})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		_, err = inv.ListedSince(t.Context(), "eu", time.Now())
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestGuestsAreAskedAFewAtATimeAndOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := fake.New("eu")
		inv, _ := run(t, driver)
		driver.SetFault("eu", hang)
		since := time.Now()
		for range 3 {
			for i := range 20 {
				vm := fake.VM("eu", strconv.Itoa(i), "")
				inv.Hostnames.Ask(&vm, since)
			}
			time.Sleep(time.Second)
			assert.Equal(t, askWorkers, driver.Calls("GuestHostname"))
		}
		time.Sleep(time.Hour)
		assert.Equal(t, 20, driver.Calls("GuestHostname"))
	})
}

func TestAFailingGuestKeepsItsHostname(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := fake.New("eu")
		vm := fake.VM("eu", "1", "")
		driver.SetGuestHostname(vm.Ref, "web")
		inv, _ := run(t, driver)
		askUnder := func(fault error) {
			driver.SetFault("eu", func(context.Context) error { return fault })
			inv.Hostnames.Ask(&vm, time.Now())
			time.Sleep(time.Second)
		}
		askUnder(nil)
		askUnder(errors.New("agent away"))
		assert.Equal(t, "web", inv.Hostnames.Answer(vm.Ref).Value)

		askUnder(fmt.Errorf("403: %w", core.ErrDenied))
		askUnder(nil)
		assert.True(t, inv.Hostnames.Answer(vm.Ref).Denied())
		assert.Equal(t, 3, driver.Calls("GuestHostname"))
		time.Sleep(deniedFor)
		askUnder(nil)
		assert.NoError(t, inv.Hostnames.Answer(vm.Ref).Err)
	})
}
