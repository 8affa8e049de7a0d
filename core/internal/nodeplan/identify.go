package nodeplan

import (
	"cmp"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// identify finds the VM that a Node can be bound to for good. If it cannot yet, the Node waits.
func (p *planner) identify() (found match.Outcome, ok bool) {
	found = p.view.Find(p.node)
	if found.Problem != nil {
		p.request(found.Wanted)
		p.wait(found.Problem)
		if found.Problem.Reason == reason.VMNotFound {
			p.checkWatches()
		}
		return found, false
	}
	p.setVM(found.Candidate, string(found.Rule))
	p.Matched = found.Key()

	problem := p.refuseStopped(found)
	if problem == nil {
		found.VM, problem = p.withDetails(found.Candidate)
	}
	if problem == nil {
		problem = cmp.Or(found.VM.Blocked, runsTwice(found.Candidate))
		if problem != nil {
			p.retry(false)
		}
	}
	if problem != nil {
		p.wait(problem)
	}
	return found, problem == nil
}

func (p *planner) checkWatches() {
	for _, backend := range p.view.Backends {
		for _, scope := range backend.Scopes() {
			p.checkWatch(backend, scope, p.now.Sub(p.node.FirstSeen))
		}
	}
}

// runsTwice is the problem of a Node whose VM runs on several hosts, or nil.
func runsTwice(found match.Candidate) *core.Problem {
	hosts := snapshot.RunsOn(found.VM)
	if len(hosts) < 2 {
		return nil
	}
	return reason.New(reason.VMAmbiguous,
		"VM %s runs on the hosts %s at once. If these share its disks, stop all but one now. "+
			"If they are different machines, give each its own UUID.", found, reason.List(hosts, " and "))
}

// request asks for the reads that could let a waiting Node be matched.
func (p *planner) request(wanted match.Wanted) {
	if wanted.Queue {
		p.requeueAfter(RetryInterval(p.now.Sub(p.node.FirstSeen)))
	} else {
		p.retry(wanted.ListWatched)
	}
	p.Reads = append(p.Reads, wanted.GuestReads(p.guestsSince())...)
	for _, guest := range wanted.Namesakes {
		p.retryVM(snapshot.GuestHostname, guest)
	}
	for _, vm := range wanted.LiveReads {
		p.retryVM(snapshot.LiveVM, vm)
	}
	for _, vm := range wanted.UUIDs {
		if kind, _ := vm.UUIDRead(); !vm.HostIsDown() {
			p.retryVM(kind, vm)
		}
	}
}

// guestRounds are the times after a Node's registration at which guests are asked again. There are few, as most
// guests are not this cluster's, and each question occupies a worker of the platform.
var guestRounds = []time.Duration{match.SilentGuestWait, 5 * time.Minute}

// guestsSince returns the oldest time from which a guest's answer still counts. After the
// guestRounds, all waiting Nodes share one round about every other hour.
func (p *planner) guestsSince() time.Time {
	since := p.node.FirstSeen
	for _, after := range guestRounds {
		if round := p.node.FirstSeen.Add(after); round.After(p.now) {
			p.requeueAfter(round.Sub(p.now))
		} else {
			since = round
		}
	}
	return snapshot.Latest(since, p.now.Truncate(time.Hour).Add(-time.Hour))
}

func (p *planner) setVM(found match.Candidate, rule string) {
	p.Candidate, p.Rule = found, rule
	if p.State == "" { // A probe knows better than a list.
		p.State = string(found.VM.State)
	}
}

func stillReading(found match.Candidate) *core.Problem {
	return reason.New(reason.ReadingPlatform, "Still reading VM %s.", found)
}

// refuseStopped reads the state of a VM that was matched by a name, if its list
// leaves that out. A stopped VM often has the name of its replacement.
func (p *planner) refuseStopped(found match.Outcome) (problem *core.Problem) {
	byName := found.Rule == core.ByName || found.Rule == core.ByHostname
	if found.VM.State != core.Unknown || !byName {
		return nil
	}
	switch result := found.Backend.LiveVMs[found.VM.Ref]; {
	case result.Began.Before(p.node.FirstSeen):
		problem = stillReading(found.Candidate)
	case result.Err != nil:
		problem = match.CannotRead(found.Candidate, result.Err)
	case result.Value.State == core.Stopped:
		problem = reason.New(reason.VMNotFound,
			"VM %s fits this Node by name, but is stopped. Start it, or label the Node %s=<VM name or ID>.",
			found.Candidate, snapshot.InstanceIDLabel)
	default:
		return nil
	}
	p.retry(false)
	p.retryVM(snapshot.LiveVM, found.Candidate)
	return problem
}

// withDetails returns the VM with the facts that its driver's lists leave out, read after the Node registered.
func (p *planner) withDetails(found match.Candidate) (_ *core.VM, problem *core.Problem) {
	if !found.Backend.HasDetails {
		return found.VM, nil
	}
	switch result := found.Backend.Details[found.VM.Ref]; {
	case result.Began.Before(p.node.FirstSeen):
		p.read(snapshot.Details, found, p.node.FirstSeen)
		p.requeueAfter(RetryInterval(p.now.Sub(p.node.FirstSeen)))
		return nil, stillReading(found)
	case result.Err != nil:
		problem = match.CannotRead(found, result.Err)
	case listIsOutdated(found, &result.Value): // The match may then be wrong.
		problem = stillReading(found)
	default:
		return &result.Value, nil
	}
	p.retry(false)
	p.retryVM(snapshot.Details, found)
	return nil, problem
}

// listIsOutdated reports whether a live read contradicts the cached list. A missing UUID is
// no contradiction, unless the platform reuses IDs.
func listIsOutdated(listed match.Candidate, read *core.VM) bool {
	omitted := (read.UUID == "" || listed.VM.UUID == "") && !listed.Backend.Traits.ReusesIDs
	return read.Name != listed.VM.Name || read.UUID != listed.VM.UUID && !omitted
}
