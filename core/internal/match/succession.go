package match

import (
	"errors"
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/smbios"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// RestoreCandidates returns the VMs that may have been restored in place of the target's. Any one
// of them keeps the Node. It looks in the inventories, and in the given lists as well.
func (t Target) RestoreCandidates(lists ...Listing) (candidates []Candidate) {
	add := func(backend *snapshot.Backend, index *snapshot.Index) {
		for _, c := range t.lookalikes(backend, index) {
			if c.Key() != t.Key() && !contains(candidates, c) && t.view.reportingHolder(t.node, c) == nil {
				candidates = append(candidates, c)
			}
		}
	}
	for _, backend := range t.view.Backends {
		add(backend, backend.VMs)
	}
	for _, list := range lists {
		add(list.Backend, list.VMs)
	}
	return candidates
}

// Listing is what one list of a backend gave.
type Listing struct {
	Backend *snapshot.Backend
	VMs     *snapshot.Index
}

// lookalikes returns the VMs that share with the target's VM what a restore keeps: its UUID
// or, on some platforms, its name.
func (t Target) lookalikes(backend *snapshot.Backend, index *snapshot.Index) []Candidate {
	found := slices.Concat(t.withUUID(t.node.SystemUUID, backend, index), t.withUUID(t.knownUUID(), backend, index))
	found = slices.DeleteFunc(found, t.isElder)
	if backend != t.Backend {
		return found
	}
	if backend.Traits.RestoresByName {
		for _, vm := range index.ByName(t.name()) {
			found = append(found, Candidate{backend, vm})
		}
	}
	// Once a successor is gone too, the providerID's own VM may be back.
	original := t
	original.Ref, _ = backend.Driver.Parse(t.node.ProviderID)
	if vm := index.Get(original.Ref); vm != nil && original.judgeByUUID(vm) == Holds {
		found = append(found, Candidate{backend, vm})
	}
	return found
}

// uuidCounts reports whether the candidate's UUID is evidence about a VM of the home backend. On another
// backend it is not if that has the UUID rule off, or makes its UUIDs from names.
func uuidCounts(home *snapshot.Backend, c Candidate) bool {
	return c.Backend == home || c.Backend.Uses(core.ByUUID) && !c.VM.UUIDFromName
}

// name returns the name that the target's VM had or, with no record, is likely to have had.
func (t Target) name() string {
	if t.Record != nil {
		return t.Record.Name
	}
	return t.node.Name
}

// withUUID returns the VMs of an index that have a UUID. If that is a template's, they must have a fitting name too.
func (t Target) withUUID(uuid string, backend *snapshot.Backend, index *snapshot.Index) (found []Candidate) {
	vms := index.ByUUID(uuid)
	template := index.IsTemplate(uuid) || t.Record != nil && t.Record.ManyClones && smbios.Same(t.Record.UUID, uuid)
	if template {
		vms = append(namedLike(t.node, backend, index), index.ByName(t.name())...)
	}
	for _, vm := range vms {
		c := Candidate{backend, vm}
		if smbios.Same(vm.UUID, uuid) && uuidCounts(t.Backend, c) && (!template || t.hasName(c)) {
			found = append(found, c)
		}
	}
	return found
}

// isElder reports whether a VM had the same UUID before the Node registered. Such a VM is not
// taken for a restore of the Node's, unless it has a fitting name too.
func (t Target) isElder(c Candidate) bool {
	return t.Record != nil && t.isAmong(t.Record.Elders, c) && !t.hasName(c)
}

// wasSeenBeside reports whether a VM with the same UUID existed while the Node was on its own VM.
func (t Target) wasSeenBeside(c Candidate) bool {
	return t.Record != nil && (t.isAmong(t.Record.Clones, c) || t.isAmong(t.Record.Elders, c))
}

func (t Target) isAmong(clones []string, c Candidate) bool {
	return len(clones) > 0 && smbios.Same(t.Record.UUID, c.VM.UUID) && slices.Contains(clones, c.Key().String())
}

func (t Target) hasName(c Candidate) bool { return c.VM.Name == t.name() || namesFit(t.node, c) }

// Successor returns the VM that takes the target's place once that is proven gone, or nil.
// Only a kubelet that reports shows that the Node lives on at all. A dead Node looks Ready for a while,
// though, so a known clone counts only if the kubelet is known to have outlived the target's VM.
func (t Target) Successor(outlived bool, lists ...Listing) *core.VM {
	// A providerID that never was this Node's is a mistake for the operator to correct.
	neverOurs := t.Record == nil && t.node.Uninitialized && t.Backend.VMs.Get(t.Ref) != nil
	// An operator turns the UUID rule off where UUIDs repeat.
	noEvidence := !t.Backend.Uses(core.ByUUID) && !t.Backend.Traits.RestoresByName
	if !t.node.Reports(t.view.Now) || neverOurs || noEvidence {
		return nil
	}
	candidates := slices.DeleteFunc(t.RestoreCandidates(lists...), func(c Candidate) bool {
		return c.Backend.UUIDsDiffer(t.node, c.VM) || !outlived && t.wasSeenBeside(c)
	})
	if len(candidates) > 1 || !outlived && t.sharesUUID() {
		candidates = slices.DeleteFunc(candidates, func(c Candidate) bool { return !t.hasName(c) })
	}
	if len(candidates) != 1 || mayRunUnread(t.Backend) != nil {
		return nil
	}
	c := candidates[0]
	isAnothers := len(t.view.firmHolders(t.node, c)) > 0 || t.view.outranked(t.node, c)
	if c.Backend != t.Backend || c.VM.State == core.Stopped || isAnothers {
		return nil
	}
	return t.Backend.VMs.Get(c.VM.Ref)
}

// sharesUUID reports whether other machines are known to have the Node's UUID. That UUID
// alone then picks out no successor.
func (t Target) sharesUUID() bool {
	hadClones := t.Record != nil && (t.Record.ManyClones || len(t.Record.Clones)+len(t.Record.Elders) > 0)
	otherNodes := len(t.view.Nodes.WithUUID(t.node.SystemUUID)) > 1
	otherVMs := len(t.Backend.VMs.ByUUID(t.node.SystemUUID)) > 1
	return hadClones || otherNodes || otherVMs
}

// IsTemplate reports whether so many VMs of one backend have the UUID that it says nothing of any of them.
func (v View) IsTemplate(uuid string) bool {
	return slices.ContainsFunc(v.Backends, func(b *snapshot.Backend) bool { return b.VMs.IsTemplate(uuid) })
}

// Clones returns the other VMs that have a VM's UUID.
func (v View) Clones(of Candidate) (clones []Candidate) {
	for _, backend := range v.Backends {
		for _, vm := range backend.VMs.ByUUID(of.VM.UUID) {
			if c := (Candidate{backend, vm}); c.Key() != of.Key() && uuidCounts(of.Backend, c) {
				clones = append(clones, c)
			}
		}
	}
	return clones
}

// RunningClones returns the other VMs on which the Node may be running instead of
// its stopped one: those with its UUID that are neither stopped nor another Node's.
func (t Target) RunningClones() (clones []Candidate) {
	for _, backend := range t.view.Backends {
		clones = append(clones, t.withUUID(t.knownUUID(), backend, backend.VMs)...)
	}
	return slices.DeleteFunc(clones, func(c Candidate) bool {
		isFree := c.Key() != t.Key() && len(t.view.firmHolders(t.node, c)) == 0
		return !isFree || !c.Backend.Uses(core.ByUUID) || c.VM.State == core.Stopped
	})
}

// MayHaveQueuedClones reports whether a running clone could be among the VMs that still wait
// for the first read of their UUID.
func (t Target) MayHaveQueuedClones() bool {
	return t.knownUUID() != "" && slices.ContainsFunc(t.view.Backends, func(b *snapshot.Backend) bool {
		return b.Uses(core.ByUUID) && b.VMs.Counts().RunningQueued > 0
	})
}

// UnreadVMs sorts the VMs whose UUID the inventory lacks. The pending ones have not been read at since or later.
// The suspects have, and may still be the target's successor. While any VM waits for the first read of its UUID,
// only queued is set, as those reads are made whether or not a Node asks.
func (t Target) UnreadVMs(since time.Time) (pending, suspects []Candidate, queued bool) {
	if t.knownUUID() == "" {
		return nil, nil, false
	}
	for _, backend := range t.view.Backends {
		if backend.VMs.Counts().UUIDQueued > 0 && (backend == t.Backend || backend.Uses(core.ByUUID)) {
			return nil, nil, true
		}
		for _, vm := range backend.VMs.UUIDUnread() {
			c := Candidate{backend, vm}
			if c.HostIsDown() || c.Key() == t.Key() || !uuidCounts(t.Backend, c) {
				continue
			}
			if _, result := c.UUIDRead(); result.Began.Before(since) {
				pending = append(pending, c)
			} else if t.mayBeSuccessor(c, result) {
				suspects = append(suspects, c)
			}
		}
	}
	return pending, suspects, false
}

func (t Target) mayBeSuccessor(c Candidate, result snapshot.Result[core.VM]) bool {
	read := result.Value
	switch {
	case errors.Is(result.Err, core.ErrGone):
		return false
	case result.Err != nil:
		// One stopped VM with a broken config must not keep every dead Node for ever.
		return c.VM.State != core.Stopped || c.VM.UUIDDue
	}
	return read.UUIDDue || smbios.Same(read.UUID, t.knownUUID()) || smbios.Same(read.UUID, t.node.SystemUUID)
}

// UUIDRead returns the cheapest kind of fetch that reads the candidate's UUID, and its latest result.
func (c Candidate) UUIDRead() (snapshot.ReadKind, snapshot.Result[core.VM]) {
	if c.Backend.HasDetails {
		return snapshot.Details, c.Backend.Details[c.VM.Ref]
	}
	return snapshot.LiveVM, c.Backend.LiveVMs[c.VM.Ref]
}
