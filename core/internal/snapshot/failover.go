package snapshot

import (
	"time"

	v1 "k8s.io/api/core/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core"
)

// Failovers is what the life-cycle controller has found and done that no Node object shows.
// A new leader has none of it, and finds it out again.
type Failovers struct {
	// Vacated holds, by a Node's name, when it was found that its Pods and volumes have left.
	Vacated map[string]time.Time
	// PowerCalls holds, by a Node's name, the latest call to power its VM off or on.
	PowerCalls map[string]PowerCall
	// LastFenced names the Node whose fence was begun last, at LastFencedAt. The cache may not show that write yet.
	LastFenced   string
	LastFencedAt time.Time
	// OwnBootID is that of the kernel under this process, or "". It tells which Node we run on.
	OwnBootID string
}

// PowerCall is one call to a core.Fencer that has ended.
type PowerCall struct {
	On    bool
	Ended time.Time
	Err   error
}

// Forget drops what is known of a Node.
func (f *Failovers) Forget(name string) {
	delete(f.Vacated, name)
	delete(f.PowerCalls, name)
}

// IsKnownOff reports whether a taint says that the Node's VM is off, which explains its silence.
func (n *Node) IsKnownOff() bool {
	return n.HasTaint(cloudapi.TaintNodeShutdown) || n.HasTaint(v1.TaintNodeOutOfService)
}

// StartedAt returns when a VM was seen to start or resume. It is zero if this process has not seen that.
func (b *Backend) StartedAt(ref core.Ref) time.Time { return b.startedAt[ref] }
