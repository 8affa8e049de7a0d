package snapshot

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/smbios"
)

// InstanceIDLabel is the operator's override: a VM's name or platform ID.
const InstanceIDLabel = "node.kubernetes.io/instance-id"

// HostLabel names the physical host of a Node's VM.
const HostLabel = "hyperccm.io/host"

// HeartbeatTimeout is how old the heartbeat of a living kubelet can be. The kubelet reports
// an unchanged status every five minutes, and may delay one report by half of that.
const HeartbeatTimeout = 8 * time.Minute

// Node is a Node object, and what is remembered of it. It is never modified: a change
// makes a new one. A Node that registers again under the same name starts afresh.
type Node struct {
	*v1.Node
	ProviderID, InstanceID, SystemUUID string
	// HasFirmwareUUID is false for a Node without SMBIOS, which reports its machine-id instead.
	HasFirmwareUUID bool
	Ready           bool
	// Uninitialized is set while the Node has the uninitialized taint.
	Uninitialized bool

	// StoredRecord is the record on the object, or nil. Record is the one that counts,
	// which differs until a new one has been written. RecordErr says why there is none.
	StoredRecord, Record *record.Record
	RecordErr            error

	Fence     record.Fence
	DeadHosts record.DeadHosts

	// FirstSeen is when this process first saw the Node, and BootSeen when it first saw its boot ID.
	FirstSeen, BootSeen time.Time
	// ReadyChangedAt is when the status of the Ready condition was last seen to change. It is zero if it has not.
	ReadyChangedAt time.Time
	// HeardAt is when a report of the kubelet was last seen to arrive, by our own clock. It is zero if none has.
	HeardAt time.Time
	// Claim is the VM that the Node points at or, while it has no providerID, was matched
	// to. Whether the claim is good is for package match to say.
	Claim     Key
	ClaimedAt time.Time

	readyStatus v1.ConditionStatus
	heartbeat   time.Time
	// hints are the keys under which Bindings has the Node in byHint.
	hints []string
}

// Heard reports whether the Node's kubelet is known to be alive. Kubernetes turns the Ready
// condition to Unknown when it is not, so True counts whatever its age.
func (n *Node) Heard(now time.Time) bool {
	return n.Ready || n.readyStatus == v1.ConditionFalse && now.Sub(n.HeardAt) < HeartbeatTimeout
}

// Reports says whether the Node's kubelet seems alive. Until we have watched the Node for long enough, that
// goes by the timestamp of its heartbeat, which comes from the kubelet's own clock.
func (n *Node) Reports(now time.Time) bool {
	return n.Heard(now) || !n.Silent(now) && now.Sub(n.heartbeat) < HeartbeatTimeout
}

// Silent reports whether the Node's kubelet is known to have stopped reporting. A new leader
// may not know yet, and then neither Silent nor Reports is true.
func (n *Node) Silent(now time.Time) bool { return !n.Ready && !now.Before(n.SilentFrom()) }

// SilentFrom returns when the kubelet of a Node with Ready=False counts as silent, unless
// it reports again. For any other Node it returns the zero time.
func (n *Node) SilentFrom() time.Time {
	switch {
	case n.readyStatus != v1.ConditionFalse:
		return time.Time{}
	case n.HeardAt.IsZero():
		return n.FirstSeen.Add(HeartbeatTimeout)
	}
	return n.HeardAt.Add(HeartbeatTimeout)
}

// Heartbeat returns when the kubelet last posted its status, by its own clock.
func (n *Node) Heartbeat() time.Time { return n.heartbeat }

// HasTaint reports whether the Node has a taint with this key.
func (n *Node) HasTaint(key string) bool { return HasTaint(n.Node, key) }

// HasTaint reports whether a Node object has a taint with this key.
func HasTaint(node *v1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == key })
}

// FormerServer returns the former server in the Node's record, or "".
func (n *Node) FormerServer() string {
	if n.Record == nil {
		return ""
	}
	return n.Record.FormerServer
}

// WithRecord returns a copy of the Node that has another record.
func (n *Node) WithRecord(recorded *record.Record) *Node {
	changed := *n
	changed.Record, changed.RecordErr = recorded, nil
	return &changed
}

// WithObject returns the Node as another version of its object shows it.
func (n *Node) WithObject(object *v1.Node, now time.Time) *Node {
	if object == n.Node {
		return n
	}
	next := NewNode(object, now)
	next.Claim, next.ClaimedAt = n.Claim, n.ClaimedAt
	next.FirstSeen = n.FirstSeen
	next.HeardAt = n.HeardAt
	next.ReadyChangedAt = n.ReadyChangedAt
	if next.readyStatus != n.readyStatus {
		next.ReadyChangedAt = now
	}
	if object.Status.NodeInfo.BootID == n.Status.NodeInfo.BootID {
		next.BootSeen = n.BootSeen
	}
	byKubelet := next.Ready || next.readyStatus == v1.ConditionFalse
	if byKubelet && (next.readyStatus != n.readyStatus || !next.heartbeat.Equal(n.heartbeat)) {
		next.HeardAt = now
	}
	if unsaved := n.Record != nil && !n.Record.Equal(n.StoredRecord); unsaved {
		next.Record, next.RecordErr = n.Record, nil
	}
	return next
}

// NewNode reads a Node object that has not been seen before.
func NewNode(object *v1.Node, now time.Time) *Node {
	n := &Node{
		Node:            object,
		ProviderID:      object.Spec.ProviderID,
		InstanceID:      object.Labels[InstanceIDLabel],
		SystemUUID:      object.Status.NodeInfo.SystemUUID,
		HasFirmwareUUID: smbios.FromFirmware(object.Status.NodeInfo.SystemUUID),
		Uninitialized:   HasTaint(object, cloudapi.TaintExternalCloudProvider),
		FirstSeen:       now,
		BootSeen:        now,
	}
	for _, condition := range object.Status.Conditions {
		if condition.Type == v1.NodeReady {
			n.Ready = condition.Status == v1.ConditionTrue
			n.readyStatus = condition.Status
			n.heartbeat = condition.LastHeartbeatTime.Time
		}
	}
	// hyperccm never writes a record before the providerID, so a record on a Node without one was copied there.
	if n.ProviderID != "" {
		n.StoredRecord, n.RecordErr = record.Read(object.Annotations)
		n.Record = n.StoredRecord
		n.Fence = record.ReadFence(object.Annotations)
		n.DeadHosts = record.ReadDeadHosts(object.Annotations)
	}
	return n
}
