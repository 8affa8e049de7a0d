package match

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/smbios"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// Outcome is the VM of a Node that is not initialised yet, or why it has none.
type Outcome struct {
	Candidate
	Rule core.Rule
	// Problem is set if, and only if, there is no VM.
	Problem *core.Problem
	// Wanted holds the reads that could change the outcome.
	Wanted
}

// Wanted names reads. The caller decides how fresh they must be.
type Wanted struct {
	// Guests are to be asked for their hostnames, and so is each guest of the Surveys that no Node holds.
	Guests  []Candidate
	Surveys []Guests
	// Namesakes are the guests that have all given the Node's name. They are asked again, as
	// their owner is likely to rename one.
	Namesakes []Candidate
	// LiveReads are to be read past every cache, and UUIDs to have their UUID read ahead of their turn.
	LiveReads, UUIDs []Candidate
	// Queue is set if the Node waits for UUIDs that are being read anyway, so that a new list would not help.
	Queue bool
	// ListWatched asks for a list even of the platforms that are watched.
	ListWatched bool
}

// Find applies the matching rules in order. Kubernetes does not allow a providerID to change
// once it is set, so the answer relies on nothing that was read before the Node registered.
func (v View) Find(node *snapshot.Node) Outcome {
	if target := v.Locate(node); target.Owned {
		return target.findByProviderID()
	}
	v = v.pinned(node)
	if len(v.Backends) == 0 {
		return Outcome{Problem: reason.New(reason.VMNotFound,
			"The label %s names %q, which is no backend of the cloud-config. Correct or remove it.",
			core.BackendKey, node.Labels[core.BackendKey])}
	}
	s := &search{View: v, node: node}
	outcome := s.run()
	if outcome.Problem == nil {
		reading, _ := View{Backends: []*snapshot.Backend{outcome.Backend}}.Gaps(node)
		ownGap := gapAt(outcome.Backend, outcome.VM.Ref, node.FirstSeen)
		outcome.Problem = cmp.Or(s.checkLabel(outcome.Candidate), reading, ownGap)
	}
	if outcome.Problem != nil {
		return Outcome{Problem: outcome.Problem, Wanted: s.wanted}
	}
	return outcome
}

// VMOf returns the VM to send a Node's traffic to. It also matches a Node that another provider
// initialised. That binds nothing for good, so whatever has been read is recent enough.
func (v View) VMOf(node *snapshot.Node) Candidate {
	if target := v.Locate(node); target.Owned || target.VM() != nil {
		return Candidate{target.Backend, target.VM()}
	}
	anyAge := *node
	anyAge.FirstSeen = time.Time{}
	return v.Find(&anyAge).Candidate
}

func (t Target) findByProviderID() Outcome {
	if t.Backend == nil || t.uuid != "" {
		reading, unreadable := t.view.Only(func(b *snapshot.Backend) bool {
			_, owns := b.Driver.Parse(t.node.ProviderID)
			return owns
		}).Gaps(t.node)
		switch {
		case reading != nil && t.uuid != "":
			// An ID that is only a UUID could be in any scope, so all must have been read.
			return Outcome{Problem: reading}
		case t.UUIDsQueued:
			s := &search{View: t.view, node: t.node}
			likely := slices.DeleteFunc(s.namesakes(), func(c Candidate) bool { return !c.VM.UUIDQueued })
			return Outcome{Problem: StillReadingUUIDs(), Wanted: Wanted{UUIDs: likely, Queue: true}}
		case t.Backend == nil:
			unknown := reason.New(reason.ReadingPlatform, "Still reading the platform.")
			return Outcome{Problem: cmp.Or(t.Doubt, unreadable, unknown)}
		}
	}
	if problem := gapAt(t.Backend, t.Ref, t.node.FirstSeen); problem != nil {
		return Outcome{Problem: problem}
	}
	const fix = "A providerID cannot be changed: correct the cloud-config, " +
		"or delete the Node and restart its kubelet with the right --provider-id."
	switch vm := t.Backend.VMs.Get(t.Ref); {
	case t.NotAVM() != nil:
		return Outcome{Problem: t.NotAVM()}
	case vm == nil:
		return Outcome{Problem: reason.New(reason.VMNotFound, "The providerID %q names no VM of this Node in %s.%s %s",
			t.node.ProviderID, t.Backend.Place(t.Ref.Scope), HiddenHint(t.Backend), fix)}
	case t.Judge(vm) != Holds:
		return Outcome{Problem: reason.New(reason.UUIDMismatch, "The providerID %q names VM %s, which %s. %s",
			t.node.ProviderID, Candidate{t.Backend, vm}, t.whyNotOurs(vm), fix)}
	default:
		return Outcome{Candidate: Candidate{t.Backend, vm}, Rule: core.ByProviderID}
	}
}

// search is one run of the rules for a Node that has none of our providerIDs.
type search struct {
	View
	node *snapshot.Node

	// tied holds the VMs that fit every rule so far, after the rule tiedBy gave more than one.
	tied   []Candidate
	tiedBy core.Rule
	// fromTemplate is set if the Node's UUID is a template's, and the UUID rule kept only the VMs whose names fit.
	fromTemplate bool
	// passedOver says why VMs that seemed to fit were not taken.
	passedOver []string
	// wait is set by a rule that cannot answer yet.
	wait   *core.Problem
	wanted Wanted
}

// slowBackendWait is how long a backend that is slow to answer holds up a match by
// UUID on another. After that it counts as one that cannot be read.
const slowBackendWait = 10 * time.Second

func (s *search) run() Outcome {
	reading, unreadable := s.Gaps(s.node)
	if reading != nil && (len(s.Backends) == 1 || s.Now.Sub(s.node.FirstSeen) < slowBackendWait) {
		return Outcome{Problem: reading}
	}
	unreadable = cmp.Or(unreadable, reading)
	for _, rule := range rules {
		labelled := rule == core.ByInstanceID && s.node.InstanceID != ""
		// A name may repeat in the part that cannot be read; a UUID hardly does.
		if unreadable != nil && rule != core.ByUUID {
			if rule == core.ByInstanceID && !labelled {
				continue
			}
			return Outcome{Problem: unreadable}
		}
		found := s.apply(rule)
		switch {
		case s.wait != nil:
			return Outcome{Problem: s.wait}
		case rule == core.ByUUID && s.fromTemplate:
			s.tied, s.tiedBy = found, rule
		case len(found) == 1 && unreadable != nil && found[0].VM.UUIDFromName:
			return Outcome{Problem: unreadable}
		case len(found) == 1 && labelled:
			return Outcome{Candidate: found[0], Rule: rule}
		case len(found) == 1:
			return s.choose(found[0], rule)
		case len(found) > 1:
			s.tied, s.tiedBy = found, rule
		case labelled:
			return Outcome{Problem: cmp.Or(s.nonVMNamed(s.node.InstanceID), reason.New(reason.VMNotFound,
				"The label %s names %q, but %s has no VM of that name or ID.%s Correct or remove the label.",
				snapshot.InstanceIDLabel, s.node.InstanceID, s.places(), HiddenHint(s.Backends...)))}
		}
	}
	if s.tied == nil {
		if problem := s.nonVMNamed(nodeNames(s.node.Name)...); problem != nil && s.passedOver == nil {
			return Outcome{Problem: problem}
		}
		return s.notFound()
	}
	return s.eliminate()
}

// choose takes the one VM that the evidence points at. If that VM is not free, the Node
// waits for it and does not move on to a worse fit.
func (s *search) choose(c Candidate, rule core.Rule) Outcome {
	if len(s.available([]Candidate{c})) == 0 {
		return s.notFound()
	}
	if rival := s.rivalFor(c); rival != nil {
		s.passOver(c, fmt.Sprintf("fits the Node %q better, which has the same UUID", rival.Name))
		return s.notFound()
	}
	// A VM that a silent Node holds is taken on its UUID alone only if there is surely no clone that fits better.
	if s.holders(s.node, c) != nil && !namesFit(s.node, c) {
		if problem := s.confirmNoOther(); problem != nil {
			return Outcome{Problem: problem}
		}
	}
	return Outcome{Candidate: c, Rule: rule}
}

// rivalFor returns another waiting Node that has both the VM's UUID and its name, or nil. A
// Node that has the VM's name itself has no rival.
func (s *search) rivalFor(c Candidate) *snapshot.Node {
	if namesFit(s.node, c) {
		return nil
	}
	for _, other := range s.nodesWithUUIDOf(c) {
		alive := other.Reports(s.Now) || !s.node.Reports(s.Now)
		if other.ProviderID == "" && alive && namesFit(other, c) {
			return other
		}
	}
	return nil
}

// checkLabel refuses the VM that the instance-id label names, if its UUID is another Node's and not this one's.
func (s *search) checkLabel(c Candidate) *core.Problem {
	if !c.Backend.UUIDsDiffer(s.node, c.VM) {
		return nil
	}
	owner := s.ownerByUUID(s.node, c)
	if owner == nil {
		return nil
	}
	return reason.New(reason.UUIDMismatch,
		"The label %s names VM %s, which has the UUID of the Node %q and not that of this Node. "+
			"Correct or remove the label.",
		snapshot.InstanceIDLabel, c, owner.Name)
}

const labelFix = "label the Node " + snapshot.InstanceIDLabel + "=<VM name or ID>"

func (s *search) notFound() Outcome {
	passedOver := ""
	if len(s.passedOver) > 0 {
		passedOver = " " + reason.List(s.passedOver, "; ") + "."
	}
	evidence := "name"
	if smbios.KeyOf(s.node.SystemUUID).Known() {
		evidence = fmt.Sprintf("name or its UUID %q", s.node.SystemUUID)
	}
	return Outcome{Problem: reason.New(reason.VMNotFound,
		"No VM in %s fits this Node's %s.%s%s "+
			"Check the cloud-config, or %s. If it is no VM, select it with nodes.unmanaged.",
		s.places(), evidence, passedOver, HiddenHint(s.Backends...), labelFix)}
}

// HiddenHint says how the backends' permissions may be hiding a VM. It is empty, or starts with a space.
func HiddenHint(backends ...*snapshot.Backend) (hint string) {
	for _, backend := range backends {
		if !strings.Contains(hint, backend.Traits.Hidden) {
			hint += " " + backend.Traits.Hidden
		}
	}
	return hint
}

func ambiguous(tied []Candidate) Outcome {
	fix := labelFix
	if slices.ContainsFunc(tied, func(c Candidate) bool { return c.Backend != tied[0].Backend }) {
		fix = fmt.Sprintf("label the Node %s=<backend>", core.BackendKey)
	}
	return Outcome{Problem: reason.New(reason.VMAmbiguous,
		"%d VMs fit this Node: %s. To choose one, %s.", len(tied), describe(tied), fix)}
}

func (s *search) places() string {
	var places []string
	for _, backend := range s.Backends {
		for _, scope := range backend.Scopes() {
			if !FailsForOthers(backend, scope, s.node) {
				places = append(places, backend.Place(scope))
			}
		}
	}
	return reason.List(places, ", ")
}

// available drops the VMs that the Node may not take, and notes why.
func (s *search) available(candidates []Candidate) []Candidate {
	return slices.DeleteFunc(candidates, func(c Candidate) bool {
		switch holder := s.blocker(c); {
		case c.VM.State == core.Stopped:
			s.passOver(c, "is stopped")
		case holder != nil && holder.Ready:
			s.passOver(c, fmt.Sprintf("belongs to the Ready Node %q", holder.Name))
		case holder != nil:
			s.passOver(c, fmt.Sprintf("belongs to the Node %q, whose kubelet reports", holder.Name))
		case s.outranked(s.node, c):
			s.passOver(c, fmt.Sprintf("has the UUID of the Node %q", s.ownerByUUID(s.node, c).Name))
		case s.node.InstanceID == "" && c.Backend.UUIDsDiffer(s.node, c.VM):
			s.passOver(c, fmt.Sprintf("has another UUID, %q", c.VM.UUID))
		default:
			return false
		}
		return true
	})
}

// blocker returns the Node that keeps this one from a VM, or nil. A Node that holds the VM only by its record
// gives way if it lacks the VM's UUID, or if this Node's name fits the VM better.
func (s *search) blocker(c Candidate) *snapshot.Node {
	for _, other := range s.holders(s.node, c) {
		fitsBetter := s.node.Reports(s.Now) && namesFit(s.node, c) && !namesFit(other, c)
		givesWay := restsOnRecord(other, c) && (fitsBetter || !c.Backend.HasUUID(other, c.VM))
		if !other.Silent(s.Now) && !givesWay {
			return other
		}
	}
	return nil
}

func (s *search) passOver(c Candidate, why string) {
	s.passedOver = append(s.passedOver, fmt.Sprintf("VM %s %s", c, why))
}

// GuestReads returns the questions that a match wants put to guests.
func (w Wanted) GuestReads(since time.Time) (reads []snapshot.Read) {
	for _, guest := range w.Guests {
		reads = append(reads, guest.Read(snapshot.GuestHostname, since))
	}
	for _, guests := range w.Surveys {
		reads = append(reads, guests.Survey(since))
	}
	return reads
}
