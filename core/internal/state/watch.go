package state

import (
	"context"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

// watchRestartPause keeps a platform whose lists and watches never agree from being read again and again.
const watchRestartPause = time.Minute

// watch runs the driver's watch until ctx ends, and anew each time that it has missed a change.
func (inv *inventory) watch(ctx context.Context, watcher core.Watcher) {
	for ctx.Err() == nil {
		watchCtx, stop := context.WithCancel(ctx)
		inv.store.write(func() {
			inv.backend.ResetWatch(time.Now())
			inv.stopWatch = stop
		})
		watcher.Watch(watchCtx, sink{inv})
		<-watchCtx.Done()
	}
}

// restartWatch does not wait. The lock is held.
func (inv *inventory) restartWatch() {
	if time.Since(inv.watchRestartedAt) >= watchRestartPause {
		inv.log.Info("The watch has missed a change that a list shows; starting it again")
		inv.watchRestartedAt = time.Now()
		inv.stopWatch()
	}
}

// sink feeds an inventory from a watch.
type sink struct{ *inventory }

func (s sink) Put(vm core.VM) {
	s.store.notify(s.updateVM(vm.Ref, func() bool { return s.backend.PutVM(vm, time.Now()) }))
}

func (s sink) Remove(ref core.Ref) {
	s.store.notify(s.updateVM(ref, func() bool { return s.backend.RemoveVM(ref) }))
}

func (s sink) SetHosts(scope core.Scope, hosts []core.Host) { s.store.notify(s.setHosts(scope, hosts)) }

func (s sink) Status(scope core.Scope, err error) {
	s.store.notify(s.updateScope(scope, func() []*core.VM { return s.backend.SetWatchStatus(scope, err, time.Now()) }))
}
