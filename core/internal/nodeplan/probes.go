package nodeplan

import (
	"fmt"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

const (
	// maxAge is the greatest age of a read that a taint or a deletion rests on.
	maxAge = 2 * time.Second
	// On a polled platform, the VM of a Node that is not Ready is probed every closeInterval. With the time
	// to confirm, a change then shows within 30 s. Many such VMs take turns, which are closePause apart.
	closeInterval, closePause = 15 * time.Second, 500 * time.Millisecond
)

// probe has the target's VM read live at the interval, and at once when it is
// likely to have changed. It returns what those reads have shown so far.
func (p *planner) probe(target match.Target, interval time.Duration) snapshot.History {
	history := target.Backend.History(target.Ref)
	left := history.NextProbe(interval).Sub(p.now)
	if left <= 0 || history.Last.Began.Before(p.troubleAt(target)) {
		p.Reads = append(p.Reads, p.nextProbe(target, history))
	}
	p.Probing = target.Key()
	p.requeueAfter(left)
	return history
}

func (p *planner) nextProbe(target match.Target, history snapshot.History) snapshot.Read {
	since := snapshot.Latest(p.node.FirstSeen, p.node.ClaimedAt, history.Last.Ended)
	return snapshot.Read{
		Kind: snapshot.VMProbe, Key: target.Key(), Since: since,
		LastHost: target.LastHost(), WithHosts: len(p.node.DeadHosts.Hosts) > 0,
	}
}

// refreshProbe has a write wait for another probe, if the last is too old to act on.
func (p *planner) refreshProbe(target match.Target, history snapshot.History) {
	if p.now.Sub(history.Last.Ended) >= maxAge {
		p.Stale = append(p.Stale, p.nextProbe(target, history))
	}
}

// evidence says what the probes found, for the Event and the log line of a write. There it follows the word "as".
func evidence(target match.Target, history snapshot.History, found string) string {
	return fmt.Sprintf("its kubelet is silent, and live reads over %s showed VM %q in %s %s",
		history.Length().Round(100*time.Millisecond), target.Ref.ID, target.Backend.Place(target.Ref.Scope), found)
}

// showsAlive reports whether a probe found the Node's own VM, and not off.
func showsAlive(target match.Target, probe snapshot.Probe) bool {
	vm := probe.VM
	return vm != nil && vm.State != core.Unknown && !isOff(vm) && target.Judge(vm) == match.Holds
}

// pollMayLag reports whether a VM that the last poll shows alive is worth a probe all the same. It is if its Node
// fell silent within the poll interval, or if a probe has contradicted the poll.
func (p *planner) pollMayLag(target match.Target) bool {
	history := target.Backend.History(target.Ref)
	contradicted := !history.IsZero() && !history.Last.Failed() && !showsAlive(target, history.Last)
	recent := p.now.Sub(p.troubleAt(target)) < target.Backend.Nodes.PollInterval
	return !target.Backend.Watched && (contradicted || recent)
}

// longestInterval is the time between probes that bring no news.
func longestInterval(target match.Target) time.Duration {
	backend := target.Backend
	if backend.Watched || backend.History(target.Ref).Last.Failed() {
		return backend.Nodes.PollInterval
	}
	// An operator who polls seldom wants few calls.
	poll := backend.Nodes.PollInterval
	return min(poll, max(closeInterval, poll/4, time.Duration(backend.Probed())*closePause))
}

// confirmInterval is the time between probes while something is being confirmed.
// With confirmAfter at zero, they must still not follow each other without a pause.
func confirmInterval(target match.Target) time.Duration {
	return max(target.Backend.Nodes.ConfirmAfter, target.Backend.Traits.CallPause, 100*time.Millisecond)
}

// probeInterval returns the time between probes. It doubles for as long as they bring no news.
func (p *planner) probeInterval(target match.Target) time.Duration {
	history := target.Backend.History(target.Ref)
	quietSince, last := history.Since, history.Last
	switch {
	case last.Failed():
	case history.IsZero() || !agreesWithInventory(target, last):
		return confirmInterval(target)
	case showsAlive(target, last):
		quietSince = p.troubleAt(target)
	case !history.Confirmed(target.Backend.Nodes.ConfirmAfter):
		return confirmInterval(target)
	}
	return max(confirmInterval(target), min(last.Began.Sub(quietSince), longestInterval(target)))
}

func agreesWithInventory(target match.Target, probe snapshot.Probe) bool {
	listed, found := target.VM(), probe.VM != nil && target.Judge(probe.VM) == match.Holds
	if listed == nil || !found {
		return listed == nil && !found
	}
	return listed.State == core.Unknown || isOff(listed) == isOff(probe.VM)
}
