package match

import (
	"cmp"
	"errors"
	"slices"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// eliminate decides a tie that no rule could break: it takes the one VM that is left when
// the others are stopped, or held by Nodes whose kubelets report.
func (s *search) eliminate() Outcome {
	left := s.available(slices.Clone(s.tied))
	switch {
	case len(left) == 0:
		return s.notFound()
	case len(left) > 1:
		return ambiguous(left)
	case !s.node.Reports(s.Now): // A silent Node may well be the stopped VM.
		return ambiguous(s.tied)
	}
	// The answer relies on there being no other VM, which a cache cannot show.
	if problem := cmp.Or(s.confirmStopped(), s.confirmNoOther()); problem != nil {
		return Outcome{Problem: problem}
	}
	return s.choose(left[0], s.tiedBy)
}

// confirmStopped has the stopped VMs read live, as a list may still show a VM as stopped after it has started.
func (s *search) confirmStopped() (problem *core.Problem) {
	for _, c := range s.tied {
		result := c.Backend.LiveVMs[c.VM.Ref]
		fresh := !result.Began.Before(s.node.FirstSeen)
		off := errors.Is(result.Err, core.ErrGone) || result.Err == nil && result.Value.State == core.Stopped
		if c.VM.State != core.Stopped || fresh && off {
			continue
		}
		s.wanted.LiveReads = append(s.wanted.LiveReads, c)
		if fresh && result.Err != nil {
			problem = CannotRead(c, result.Err)
		}
	}
	if problem == nil && s.wanted.LiveReads != nil {
		return reason.New(reason.ReadingPlatform, "Still checking that VM %s is stopped.", describe(s.wanted.LiveReads))
	}
	return problem
}

// confirmNoOther looks for a VM with the Node's UUID that a stalled watch, or an unread UUID, hides.
func (s *search) confirmNoOther() *core.Problem {
	for _, backend := range s.Backends {
		if !backend.WeighsUUID(s.node) {
			continue
		}
		if unread := mayRunUnread(backend); unread != nil {
			return reason.New(reason.ReadingPlatform,
				"VM %s may have this Node's UUID too, but its own could not be read yet.", describe(unread))
		}
		for _, scope := range backend.Scopes() {
			if problem := s.confirmWatch(backend, scope); problem != nil {
				s.wanted.ListWatched = true
				return problem
			}
		}
	}
	return nil
}

func (s *search) confirmWatch(backend *snapshot.Backend, scope core.Scope) *core.Problem {
	unseen := func(vm *core.VM) bool {
		watched := backend.VMs.Get(vm.Ref)
		return watched == nil || watched.UUID != vm.UUID
	}
	switch list := backend.Status(scope).LastList; {
	case !backend.Watched || s.node.FirstSeen.IsZero():
		return nil
	case list.Began.Before(s.node.FirstSeen):
		return stillReading(backend, scope)
	case list.Err != nil:
		return Unreadable(backend, scope, list.Err)
	case slices.ContainsFunc(list.VMs.ByUUID(s.node.SystemUUID), unseen):
		return stillReading(backend, scope)
	}
	return nil
}

// mayRunUnread returns the VMs on reachable hosts that may be running, and whose UUID is not known.
func mayRunUnread(backend *snapshot.Backend) (unread []Candidate) {
	for _, vm := range backend.VMs.UUIDUnread() {
		if vm.State != core.Stopped && !backend.HostIsDown(vm) {
			unread = append(unread, Candidate{backend, vm})
		}
	}
	return unread
}

// CannotRead is the problem of a Node that waits for a read of one VM.
func CannotRead(c Candidate, err error) *core.Problem {
	return reason.New(reason.PlatformUnreadable, "VM %s fits this Node, but cannot be read: %v", c, err)
}
