package nodeplan

import (
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/lifecycle"
	"github.com/hyperccm/hyperccm/core/internal/match"
)

// historyOf returns the probes of the target's VM.
func (p *planner) historyOf(target match.Target) lifecycle.History {
	if p.history.VM != target.Key() {
		return lifecycle.History{}
	}
	return p.history
}

// showsAlive reports whether a probe found the Node's own VM, and not stopped.
func showsAlive(target match.Target, probe lifecycle.Probe) bool {
	return probe.VM != nil && probe.VM.State != core.Stopped && target.Judge(probe.VM) == match.Holds
}

// pollMayLag reports whether a VM that the last poll shows alive is worth a probe all the same: if
// its Node has stopped being Ready within the poll interval, or a probe since has said otherwise.
func (p *planner) pollMayLag(target match.Target) bool {
	history := p.historyOf(target)
	contradicted := !history.IsZero() && !history.Last.Failed() && !showsAlive(target, history.Last)
	return !target.Backend.Watched && (contradicted || p.now.Sub(p.node.ReadyChangedAt) < target.Backend.Nodes.PollInterval)
}

// confirmInterval is the time between probes while something is being confirmed.
// With confirmAfter at zero, they must still not follow each other without a pause.
func confirmInterval(target match.Target) time.Duration {
	return max(target.Backend.Nodes.ConfirmAfter, target.Backend.Traits.CallPause, 100*time.Millisecond)
}

// probeInterval doubles, up to the poll interval, for as long as the probes bring no news.
func (p *planner) probeInterval(target match.Target) time.Duration {
	history := p.historyOf(target)
	quietSince, last := history.Since, history.Last
	switch {
	case last.Failed():
	case history.IsZero() || !agreesWithInventory(target, last):
		return confirmInterval(target)
	case showsAlive(target, last):
		quietSince = p.node.ReadyChangedAt
	case !history.Confirmed(target.Backend.Nodes.ConfirmAfter):
		return confirmInterval(target)
	}
	return max(confirmInterval(target), min(last.Began.Sub(quietSince), target.Backend.Nodes.PollInterval))
}

func agreesWithInventory(target match.Target, probe lifecycle.Probe) bool {
	listed, found := target.VM(), probe.VM != nil && target.Judge(probe.VM) == match.Holds
	if listed == nil || !found {
		return listed == nil && !found
	}
	return listed.State == core.Unknown || (listed.State == core.Stopped) == (probe.VM.State == core.Stopped)
}

// probe has the target's VM read live at the interval, and at once when the Node's
// Ready condition changes. It returns what those reads have shown so far.
func (p *planner) probe(target match.Target, interval time.Duration) lifecycle.History {
	history := p.historyOf(target)
	left := history.NextProbe(interval).Sub(p.now)
	due := left <= 0 || history.Last.Began.Before(p.node.ReadyChangedAt)
	p.Reads.Probing, p.Reads.Probe, p.Reads.Target = true, p.Reads.Probe || due, target.Key()
	p.Reads.ProbeSince = latest(p.node.FirstSeen, p.node.ClaimedAt, history.Last.Ended)
	p.requeueAfter(left)
	return history
}

// probeIsFresh asks for another probe if the last is too old to act on.
func (p *planner) probeIsFresh(history lifecycle.History) bool {
	fresh := history.ProbeIsFresh(p.now)
	p.Reads.FinalProbe = !fresh
	return fresh
}
