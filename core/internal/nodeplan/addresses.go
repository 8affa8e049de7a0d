package nodeplan

import (
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/address"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// bootPeriod is how long after its boot a guest that gives no address is asked more often.
const bootPeriod = 5 * time.Minute

var errNoAgent = errors.New("it has no guest agent; enable one")

// pickAddresses returns the addresses that the Node should have, of those that its VM reports.
func (p *planner) pickAddresses(found match.Candidate, reported []core.Address) ([]v1.NodeAddress, *core.Problem) {
	addresses, err := address.Pick(found.Backend.Nodes.Addresses, reported, p.node.Node, p.snapshot.ServiceUse(p.now))
	if tooMany, ok := errors.AsType[address.TooManyError](err); ok {
		return nil, reason.New(reason.TooManyAddresses,
			"No address of VM %s is published, as %v. "+
				"Narrow them down with nodes.addresses.network or nodes.addresses.exclude.", found, tooMany)
	} else if err != nil {
		return nil, reason.New(reason.InvalidNodeIP,
			"The kubelet's --node-ip is invalid: %v. Correct it and restart the kubelet.", err)
	}
	return addresses, nil
}

// hasNodeIP reports whether the kubelet has announced its --node-ip, which only one that expects a CCM does.
func (p *planner) hasNodeIP() bool {
	_, announced := p.node.Annotations[cloudapi.AnnotationAlphaProvidedIPAddr]
	return announced
}

// expectsCCM reports whether the Node shows that its kubelet has --cloud-provider=external.
// Any other kubelet writes an IP address with its first status.
func (p *planner) expectsCCM() bool {
	return p.hasNodeIP() || p.node.Reports(p.now) && len(address.IPs(p.node.Status.Addresses)) == 0
}

func (p *planner) setAddresses(addresses []v1.NodeAddress) {
	if !address.Same(addresses, p.node.Status.Addresses) {
		p.Addresses = addresses
	}
}

// updateAddresses keeps the addresses of an initialised Node current, and returns any problem with them.
func (p *planner) updateAddresses(target match.Target, found match.Candidate) *core.Problem {
	reported, noSource := p.reportedAddresses(found)
	addresses, problem := p.pickAddresses(found, reported)
	if problem == nil {
		p.setAddresses(addresses)
	}
	if p.Addresses != nil && !p.guestIsVerified(target, found) {
		p.Addresses = nil
	}
	isAlive := found.VM.State == core.Running && p.node.Reports(p.now)
	if problem == nil && isAlive && len(address.IPs(addresses)) == 0 {
		return p.noAddress(found, reported, noSource)
	}
	return problem
}

// noAddress returns the problem of a Node with no IP address, where neither kubectl logs nor most CNI plugins work.
func (p *planner) noAddress(found match.Candidate, reported []core.Address, noSource error) *core.Problem {
	if noSource != nil {
		return reason.New(reason.NoAddress,
			"It has no IP address, as the guest of VM %s cannot be asked: %v. Or give the kubelet --node-ip.",
			found, noSource)
	}
	// What an earlier leader has found stands until the guest has been asked again.
	unasked := found.Backend.HasGuestAddresses && found.Backend.GuestAddresses[found.VM.Ref].Began.IsZero()
	if unasked && p.Problem == nil {
		p.Condition.Undecided = true
	}
	return reason.New(reason.NoAddress, "It has no IP address, as %s", explainNoAddress(found, reported))
}

// explainNoAddress gives the cause and the fix, for a VM that reports no address which its Node can have.
func explainNoAddress(found match.Candidate, reported []core.Address) string {
	if leftOut := address.LeftOut(found.Backend.Nodes.Addresses, reported); leftOut != nil {
		return fmt.Sprintf("each address of VM %s is left out: %s. Or give the kubelet --node-ip.",
			found, reason.List(leftOut, "; "))
	}
	return fmt.Sprintf("VM %s reports none. "+
		"Check its network and guest agent and the nodes.addresses settings, or give the kubelet --node-ip.", found)
}

// guestIsVerified reports whether the guest that answered is the Node's. A guest is asked by its VM's ID, which
// may have gone to another VM since the last list, so the UUID is read again before its answer changes the Node.
func (p *planner) guestIsVerified(target match.Target, found match.Candidate) bool {
	asked := found.Backend.GuestAddresses[found.VM.Ref].Began
	hasNoIP := len(address.IPs(p.node.Status.Addresses)) == 0
	justBound := hasNoIP && asked.Sub(p.node.ClaimedAt) < found.Backend.Nodes.Addresses.Wait
	if asked.IsZero() || justBound || !found.Backend.Traits.ReusesIDs {
		return true
	}
	kind, result := found.UUIDRead()
	if !result.Began.Before(asked) && result.Err == nil {
		return target.Judge(&result.Value) == match.Holds
	}
	interval := RetryInterval(p.now.Sub(asked))
	p.read(kind, found, p.noOlderThan(interval, asked))
	p.requeueAfter(interval)
	return false
}

// reportedAddresses returns a VM's addresses. Where only the guest knows them, it
// also has the guest asked, or says why that cannot be done.
func (p *planner) reportedAddresses(found match.Candidate) ([]core.Address, error) {
	vm, policy := found.VM, found.Backend.Nodes.Addresses
	switch {
	case !found.Backend.HasGuestAddresses || p.hasNodeIP() && !policy.AlwaysAskGuest:
		return vm.Addresses, nil
	case !vm.GuestAgent:
		return nil, errNoAgent
	case vm.State == core.Stopped:
		return nil, nil
	}

	result, uptime := found.Backend.GuestAddresses[vm.Ref], p.now.Sub(p.node.BootSeen)
	interval := max(time.Minute, time.Duration(p.snapshot.Nodes.Len())*policy.GuestPause)
	noAnswerYet := result.Err != nil || len(address.IPs(p.node.Status.Addresses)) == 0
	if noAnswerYet && !result.Denied() && uptime < bootPeriod {
		interval = min(interval, RetryInterval(uptime))
	}
	p.read(snapshot.GuestAddresses, found, p.noOlderThan(interval, p.node.BootSeen))
	// Each Node waits up to half as long again, so that the guests are not all asked at once.
	spread := time.Duration(crc32.ChecksumIEEE([]byte(p.node.Name))%500 + 1)
	p.requeueAfter(interval + interval/1000*spread)
	if result.Denied() {
		return result.Value, result.Err
	}
	return result.Value, nil
}
