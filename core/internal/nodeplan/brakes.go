package nodeplan

import (
	"fmt"
	"time"

	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/proof"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

const (
	// turnLimit is how long one fence that does not end keeps all others waiting.
	turnLimit = 10 * time.Minute
	// cacheLag is how long the write that begins a fence may take to show in the cache.
	cacheLag = 30 * time.Second
)

func (p *planner) isExempt() bool {
	value, annotated := p.node.Annotations[record.NoFenceAnnotation]
	return annotated && value != "false"
}

// fenceBrake says why the Node's VM must not be powered off now, or returns "".
func (p *planner) fenceBrake(target match.Target, history snapshot.History) string {
	policy, vm := target.Backend.Nodes.Fencing, history.Last.VM
	ownBootID := p.snapshot.Failovers.OwnBootID
	booting := target.Record != nil && target.Record.Booting
	switch {
	case p.isExempt():
		return "the Node has the annotation " + record.NoFenceAnnotation
	case ownBootID != "" && p.node.Status.NodeInfo.BootID == ownBootID:
		return "hyperccm itself runs on it"
	case target.VM() == nil:
		return "the platform's list lacks it, so that list may lack a running copy too"
	case !target.SurelyIs(vm):
		return "only a VM that the Node's providerID and UUID both name, and no other Node's, is ever powered off"
	case len(snapshot.RunsOn(vm)) > 1 || len(target.RunningClones()) > 0 || target.MayHaveQueuedClones():
		return "another VM with its UUID may be running, so powering it off would prove nothing"
	case !p.isBeingFenced(target) && p.now.Sub(p.node.Fence.Began) < policy.Cooldown:
		return fmt.Sprintf("it was fenced at %s, which is within nodes.fenceCooldown (%s)",
			p.node.Fence.Began.Format(time.RFC3339), policy.Cooldown)
	case booting && history.Length() < proof.BootLimit:
		return fmt.Sprintf("it has been started since, and has %s to boot", proof.BootLimit)
	}
	return p.clusterBrake(target)
}

// clusterBrake weighs the other Nodes. It goes through all of them, but only for a Node whose fence is due.
func (p *planner) clusterBrake(target match.Target) string {
	policy := target.Backend.Nodes.Fencing
	var all, silent int
	var etcd, controlPlane quorum
	var fenced []string
	for node := range p.snapshot.Nodes.All() {
		isOurs := node.Name == p.node.Name
		reports := !isOurs && p.isWitness(node)
		etcd.count(hasRole(node, "etcd"), isOurs, reports)
		controlPlane.count(hasRole(node, "control-plane", "controlplane", "master"), isOurs, reports)
		if _, watched := p.snapshot.Leases.Get(node.Name); watched && (isOurs || !node.IsKnownOff()) {
			all++
			if !reports {
				silent++
			}
		}
		if !isOurs && !reports && p.hasTheTurn(node) {
			fenced = append(fenced, node.Name)
		}
	}
	// Where no Node has the role of its own, etcd is on the control plane.
	if etcd.members == 0 {
		etcd = controlPlane
	}
	switch {
	// When a wide silence ends, the last Nodes to come back get as long as any other.
	case policy.IsWidespread(silent, all) || p.now.Sub(target.Backend.WidespreadAt) < policy.After:
		return fmt.Sprintf("more Nodes than nodes.fenceMaxSilentPercent (%d%%) are silent, or were just now, "+
			"so the cause is likely to be the network", policy.MaxSilentPercent)
	case etcd.hasOurs && 2*etcd.othersReporting <= etcd.members:
		return "it is a member of etcd, and the other members that report are no quorum"
	case fenced != nil && !p.isBeingFenced(target):
		return "the fence of the Node " + reason.List(fenced, " and ") + " comes first"
	}
	return ""
}

// isWitness reports whether another Node has been heard since this one missed a renewal. If all
// kubelets are cut off at once, some have renewed later than this one, but none as late as that.
func (p *planner) isWitness(other *snapshot.Node) bool {
	own, _ := p.lease()
	lease, _ := p.snapshot.Leases.Get(other.Name)
	missedAt := p.quietSince().Add(own.Renewal + own.Renewal/10)
	return lease.IsCurrent(p.now) && lease.SeenAt.After(missedAt)
}

// hasTheTurn reports whether another Node is being fenced.
func (p *planner) hasTheTurn(other *snapshot.Node) bool {
	last := p.snapshot.Failovers
	mayBeWritten := last.LastFenced == other.Name && p.now.Sub(last.LastFencedAt) < cacheLag
	return mayBeWritten || other.Fence.Active() && p.now.Sub(other.Fence.Began).Abs() < turnLimit
}

// quorum counts the Nodes of one role.
type quorum struct {
	members, othersReporting int
	hasOurs                  bool
}

func (q *quorum) count(isMember, isOurs, reports bool) {
	if !isMember {
		return
	}
	q.members++
	q.hasOurs = q.hasOurs || isOurs
	if reports {
		q.othersReporting++
	}
}

func hasRole(node *snapshot.Node, roles ...string) bool {
	for _, role := range roles {
		if value, labelled := node.Labels["node-role.kubernetes.io/"+role]; labelled && value != "false" {
			return true
		}
	}
	return false
}
