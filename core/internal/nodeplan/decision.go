package nodeplan

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// Action sums up what is to be done with a Node.
type Action string

// The actions. They appear in the output of `hyperccm nodes`, so they never change.
const (
	None       Action = "none"
	Initialize Action = "initialise"
	Adopt      Action = "adopt"
	Update     Action = "update"
	Wait       Action = "wait"
	Keep       Action = "keep"
	Taint      Action = "taint"
	Fence      Action = "fence"
	Delete     Action = "delete"
	Ignore     Action = "ignore"
)

// Decision is the plan for one Node.
type Decision struct {
	Action Action
	// Note says why a Node is ignored, where that is no problem.
	Note string

	// Candidate is the Node's VM, and Rule the evidence for it. The Backend may be known without a VM.
	match.Candidate
	Rule string
	// State is the VM's, or "Gone".
	State string
	// Matched is the VM to hold for a Node that has no providerID yet.
	Matched snapshot.Key
	// Record is the record that counts from now on, even before it is written. It may be nil.
	Record *record.Record
	// NewBinding is set if Record is the first about its VM.
	NewBinding bool

	// Init is set if the Node can be initialised or adopted now. Metadata and Addresses are part of that write.
	Init     *Initialization
	Metadata Metadata
	// Addresses is nil if they are to stay as they are.
	Addresses []v1.NodeAddress
	// Release is set if an unmanaged Node is to lose its uninitialized taint.
	Release bool

	AddTaints, RemoveTaints []TaintChange
	// Marks are written together with the taints.
	Marks []Mark
	// Vacating is set while the Pods and volumes of a Node that is out of service are not known to have left.
	// MayEvict adds that its VM is proven off, so that its Terminating Pods can be deleted by force.
	Vacating, MayEvict bool
	// Power is the call that a fence is to make now, or nil.
	Power *Power
	// Evidence is why the Node is to be deleted. In a message, it follows the word "as".
	Evidence string
	// Stale holds the reads that are too old for a deletion, a taint or a fence to rest on. They are
	// worth making again only just before that write.
	Stale []snapshot.Read

	// Problem is nil if all is well, and Condition says how it reaches the Node.
	Problem   *core.Problem
	Condition Condition
	// RefusesDeletion is set if the Problem is why a Node is kept that might otherwise go.
	RefusesDeletion bool
	// Warnings are given as Events only.
	Warnings []core.Problem

	// Reads are what the plan wants to know. It is to be made again when any of them ends.
	Reads []snapshot.Read
	// Probing is the VM whose history of probes matters to the plan, if any.
	Probing snapshot.Key
	// RequeueAfter is when to plan again although nothing has changed. Zero is never.
	RequeueAfter time.Duration
	// Settled is set if only a change to the Node, to its VM or to a clone of that can change the plan.
	// Any other plan is also made again when a VM changes that the Node may be, or a read of a whole scope ends.
	Settled bool
}

// Initialization is what ties a Node to its VM for good.
type Initialization struct {
	ProviderID                 string
	Addresses                  []v1.NodeAddress
	InstanceType, Zone, Region string
	// Annotations includes the record.
	Labels, Annotations map[string]string
	Record              *record.Record
}

// Metadata is what a Node lacks. Its maps are empty if it lacks nothing.
type Metadata struct {
	ProviderID          string
	Labels, Annotations map[string]string
	RemoveLabels        []string
}

// IsZero reports whether there is nothing to write.
func (m Metadata) IsZero() bool {
	return m.ProviderID == "" && len(m.Labels)+len(m.Annotations)+len(m.RemoveLabels) == 0
}

// Condition says when the Node's VMProblem condition is made to show the Problem. The zero value is at once.
type Condition struct {
	// Undecided leaves the condition as it is, because a read is under way. What an earlier
	// leader wrote there may still be true.
	Undecided bool
	// Delay is how long the Problem must last first, for one that usually passes by itself.
	Delay time.Duration
	// Waiting is set if the Problem is why the Node cannot be bound yet.
	Waiting bool
	// Omit keeps the Problem out of the condition, where it is not worth a write to every Node
	// that has it. `hyperccm nodes` still shows it.
	Omit bool
}

// TaintChange is a taint to add or to remove.
type TaintChange struct {
	v1.Taint
	// Evidence is why, for the Event and the log line. There it follows the word "as".
	Evidence string
}

// Mark is an annotation that a failover keeps on a Node.
type Mark struct {
	// An empty Value removes the annotation.
	Key, Value string
	// Event follows the write.
	Event core.Problem
	// BeginsFence is set on the one Mark that only one Node may get at a time.
	BeginsFence bool
}

// Power is a call to a core.Fencer.
type Power struct {
	VM core.VM
	On bool
}

// BackendName returns the name of the Node's backend, or "" if that is not known.
func (d *Decision) BackendName() string {
	if d.Backend == nil {
		return ""
	}
	return d.Backend.Name
}

// ChangesLifecycle reports whether the Node is to be deleted, or to have its taints or Marks changed.
func (d *Decision) ChangesLifecycle() bool {
	return d.Action == Delete || len(d.AddTaints)+len(d.RemoveTaints)+len(d.Marks) > 0
}
