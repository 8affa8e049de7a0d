package match

import (
	"slices"
	"strings"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/smbios"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// Verdict is what the evidence says of a Node's claim on a VM.
type Verdict int

// The verdicts. A claim that does not hold keeps no other Node from the VM, and
// none of the VM's facts reach the Node.
const (
	Holds Verdict = iota
	// Disproved means that the VM is another machine than the Node. It may yet be
	// the Node's own, re-created and about to boot.
	Disproved
	// Replaced means that the platform has given the ID to another VM, which proves the Node's own gone.
	Replaced
)

// Judge weighs the Node's claim on a VM that has the target's ID.
func (t Target) Judge(vm *core.VM) Verdict {
	if t.yieldsTo(vm) != nil {
		return Disproved
	}
	return t.judgeByUUID(vm)
}

func (t Target) judgeByUUID(vm *core.VM) Verdict {
	if smbios.Same(t.node.SystemUUID, vm.UUID) {
		return Holds
	}
	reusesIDs, recorded := t.Backend.Traits.ReusesIDs, t.recordedUUID()
	lostUUID := recorded != "" && vm.UUID == "" && !vm.UUIDUnread
	switch {
	case reusesIDs && smbios.Differ(recorded, vm.UUID):
		return Replaced
	case reusesIDs && lostUUID:
		return Disproved
	case t.view.outranked(t.node, Candidate{t.Backend, vm}):
		return Disproved
	case t.labelOverrides(vm):
		return Holds
	case reusesIDs && smbios.Differ(t.knownUUID(), vm.UUID):
		return Replaced
	case t.Backend.UUIDsDiffer(t.node, vm):
		return Disproved
	}
	return Holds
}

// outranked reports whether the Node has no UUID behind its claim, while another Node has the VM's.
// A kubelet can register with any providerID, and must not keep the VM's own Node out that way.
func (v View) outranked(node *snapshot.Node, c Candidate) bool {
	if node.HasFirmwareUUID || !c.Backend.Uses(core.ByUUID) {
		return false
	}
	return slices.ContainsFunc(v.ownersByUUID(node, c), func(owner *snapshot.Node) bool {
		// Nothing shows that a silent Node has moved to a VM which was seen beside its own, whatever its name is.
		if !owner.Reports(v.Now) && (Target{Record: owner.Record}).wasSeenBeside(c) {
			return false
		}
		// Among clones, the UUID alone does not say which of them is the other Node's.
		isItsVM := owner.Claim == c.Key() || len(c.Backend.VMs.ByUUID(c.VM.UUID)) == 1
		return namesFit(owner, c) || isItsVM && !namesFit(node, c)
	})
}

// labelOverrides reports whether the instance-id label ties the Node to the VM whatever their UUIDs are.
func (t Target) labelOverrides(vm *core.VM) bool {
	label, recorded := t.node.InstanceID, t.Record
	named := label != "" && (strings.EqualFold(label, vm.Ref.ID) || strings.EqualFold(label, vm.Name))
	switch {
	case recorded != nil && !smbios.Differ(recorded.UUID, vm.UUID):
		named = named || recorded.Rule == string(core.ByInstanceID)
	case recorded != nil && smbios.Same(recorded.UUID, t.node.SystemUUID):
		return false // The label was set for an earlier VM, which had the Node's UUID.
	case !t.node.Uninitialized && !t.node.Reports(t.view.Now):
		return false
	}
	return named && t.view.ownerByUUID(t.node, Candidate{t.Backend, vm}) == nil
}

// ownersByUUID returns the other Nodes whose own UUID may make the VM theirs.
func (v View) ownersByUUID(node *snapshot.Node, c Candidate) (owners []*snapshot.Node) {
	for _, other := range v.nodesWithUUIDOf(c) {
		claimed := v.lookup(other.Claim)
		onAClone := other.Claim != c.Key() && claimed != nil && smbios.Same(claimed.UUID, c.VM.UUID)
		if other.Name != node.Name && !onAClone {
			owners = append(owners, other)
		}
	}
	return owners
}

// ownerByUUID returns the first of ownersByUUID by name, or nil.
func (v View) ownerByUUID(node *snapshot.Node, c Candidate) *snapshot.Node {
	owners := v.ownersByUUID(node, c)
	if owners == nil {
		return nil
	}
	return slices.MinFunc(owners, byName)
}

func byName(a, b *snapshot.Node) int { return strings.Compare(a.Name, b.Name) }

// nodesWithUUIDOf returns the Nodes that report a VM's UUID. If that is
// a template's, it returns only those that claim the VM or have its name.
func (v View) nodesWithUUIDOf(c Candidate) []*snapshot.Node {
	if !c.Backend.VMs.IsTemplate(c.VM.UUID) {
		return v.Nodes.WithUUID(c.VM.UUID)
	}
	near := append(v.Nodes.MayBe(c.Backend, c.VM), v.Nodes.Claiming(c.Key())...)
	return slices.DeleteFunc(near, func(node *snapshot.Node) bool { return !smbios.Same(node.SystemUUID, c.VM.UUID) })
}

// restsOnRecord reports whether only its record ties a Node to the VM. Unlike a providerID, a record can be
// rewritten by the kubelet at any time, so such a claim must never harm another Node.
func restsOnRecord(node *snapshot.Node, c Candidate) bool {
	ref, ours := c.Backend.Driver.Parse(node.ProviderID)
	byProviderID := ours && (ref == c.VM.Ref || smbios.Same(c.Backend.Clue(node).UUID, c.VM.UUID))
	return node.ProviderID != "" && !byProviderID
}

// yieldsTo returns the Node that has a better claim on a VM which this Node has only as a successor, or nil.
func (t Target) yieldsTo(vm *core.VM) *snapshot.Node {
	if !isProvisional(t.node, t.Key()) {
		return nil
	}
	for _, other := range t.view.firmHolders(t.node, Candidate{t.Backend, vm}) {
		if !isProvisional(other, t.Key()) && (other.Reports(t.view.Now) || !t.node.Reports(t.view.Now)) {
			return other
		}
	}
	return nil
}

// isProvisional reports whether a Node has a VM only as the successor of its own.
func isProvisional(node *snapshot.Node, vm snapshot.Key) bool {
	return node.Record != nil && node.Record.IsSuccessor() && node.Record.Ref() == vm.Ref
}

// TakenOver reports whether the VM, on which the Node's claim is disproved, belongs to
// another Node whose kubelet reports.
func (t Target) TakenOver(vm *core.VM) bool {
	reports := func(other *snapshot.Node) bool {
		return other != nil && other.Name != t.node.Name && other.Reports(t.view.Now)
	}
	if reports(t.yieldsTo(vm)) {
		return true
	}
	// A Node with no UUID may still be on the VM, as the other kubelet can report any UUID that it likes.
	return t.node.HasFirmwareUUID && slices.ContainsFunc(t.view.nodesWithUUIDOf(Candidate{t.Backend, vm}), reports)
}

// holders returns the other Nodes whose claim on the VM no UUID disproves, sorted by name.
func (v View) holders(node *snapshot.Node, c Candidate) (holders []*snapshot.Node) {
	for _, other := range v.Nodes.Claiming(c.Key()) {
		if (node == nil || other.Name != node.Name) && v.claimHolds(other, c) {
			holders = append(holders, other)
		}
	}
	slices.SortFunc(holders, byName)
	return holders
}

// firmHolders returns those of the holders whose claim rests on more than their record.
func (v View) firmHolders(node *snapshot.Node, c Candidate) []*snapshot.Node {
	return slices.DeleteFunc(v.holders(node, c), func(other *snapshot.Node) bool { return restsOnRecord(other, c) })
}

// claimHolds reports whether a Node's claim on the candidate stands, which it does unless a UUID disproves it.
func (v View) claimHolds(node *snapshot.Node, c Candidate) bool {
	// A Node with no providerID was matched by the rules, which have weighed its UUID.
	if node.ProviderID == "" {
		return true
	}
	t := Target{Backend: c.Backend, Ref: c.VM.Ref, view: v, node: node}
	if node.Record != nil && node.Record.Ref() == t.Ref {
		t.Record = node.Record
	}
	return t.judgeByUUID(c.VM) == Holds
}

// reportingHolder returns another Node that firmly holds the VM and whose kubelet reports, or nil.
func (v View) reportingHolder(node *snapshot.Node, c Candidate) *snapshot.Node {
	for _, other := range v.firmHolders(node, c) {
		if other.Reports(v.Now) {
			return other
		}
	}
	return nil
}

// SurelyIs reports whether the Node's providerID and its own UUID both name the VM, and no other Node claims it.
func (t Target) SurelyIs(vm *core.VM) bool {
	c := Candidate{t.Backend, vm}
	return smbios.Same(t.node.SystemUUID, vm.UUID) && !restsOnRecord(t.node, c) && t.view.holders(t.node, c) == nil
}

// Duplicates returns the names of the other Nodes whose claim on the target's VM is as good as this Node's.
func (t Target) Duplicates(vm *core.VM) (names []string) {
	for _, other := range t.view.holders(t.node, Candidate{t.Backend, vm}) {
		if other.Record != nil && isProvisional(other, t.Key()) == isProvisional(t.node, t.Key()) {
			names = append(names, other.Name)
		}
	}
	return names
}

// recordedUUID returns the UUID that the Node's record or providerID gives its VM, or "".
func (t Target) recordedUUID() string {
	if t.Record != nil && t.Record.UUID != "" {
		return t.Record.UUID
	}
	return t.uuid
}

// knownUUID returns the UUID that the Node's VM is known to have had, or "".
func (t Target) knownUUID() string {
	if recorded := t.recordedUUID(); recorded != "" || !t.node.HasFirmwareUUID {
		return recorded
	}
	return t.node.SystemUUID
}
