package provider

import (
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/address"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/reason"
)

// Guests are asked again for their addresses no faster than one in this time,
// however many Nodes there are.
const (
	paceWhereAlwaysAsked = 500 * time.Millisecond
	paceOfFallback       = 10 * time.Second
)

// startingFor is how long after its boot a silent guest is asked more often than that.
const startingFor = 5 * time.Minute

var errNoAgent = errors.New("it has no guest agent; enable one")

// patience is how old a fact may be for a Node that lacks something: little at
// first, and more for one that has long been waiting in vain.
func patience(since time.Time) time.Duration {
	return min(max(time.Since(since)/4, 2*time.Second), 2*time.Minute)
}

// notBefore returns the time that was age ago, or the limit if that is later.
func notBefore(limit time.Time, age time.Duration) time.Time {
	if t := time.Now().Add(-age); t.After(limit) {
		return t
	}
	return limit
}

// lookAgain asks for fresher facts on behalf of a waiting Node, and returns how
// fresh.
func (c *cloud) lookAgain(entry *entry, node *v1.Node, guests []match.Candidate) time.Time {
	age := patience(entry.registered)
	since := notBefore(entry.registered, age)
	for _, inv := range c.inventories {
		inv.Refresh(since)
	}
	for _, guest := range guests {
		c.inventories[guest.Backend.Name].Hostnames.Ask(guest.VM, since)
	}
	c.syncAfter(node, age/2)
	return since
}

// complete returns the VM with the facts that its driver's lists leave out, read
// after the Node registered.
func (c *cloud) complete(entry *entry, node *v1.Node, found match.Candidate) (*core.VM, *core.Problem) {
	completions := c.inventories[found.Backend.Name].Completions
	if completions == nil {
		return found.VM, nil
	}
	reading := reason.New(reason.ReadingPlatform, "Still reading VM %s.", found)
	switch answer := completions.Answer(found.VM.Ref); {
	case answer.AskedAt.Before(entry.registered):
		completions.Ask(found.VM, entry.registered)
		c.syncAfter(node, patience(entry.registered))
		return nil, reading
	case answer.Err != nil:
		completions.Ask(found.VM, c.lookAgain(entry, node, nil).Add(-found.Backend.Driver.Traits().CallPause))
		return nil, reason.New(reason.PlatformUnreadable, "VM %s fits this Node, but cannot be read: %v", found, answer.Err)
	case answer.Value.UUID != found.VM.UUID && !onlyOneOmitsUUID(&answer.Value, found) || answer.Value.Name != found.VM.Name:
		// The list was out of date, so the match may not stand.
		completions.Ask(found.VM, c.lookAgain(entry, node, nil).Add(-found.Backend.Driver.Traits().CallPause))
		return nil, reading
	default:
		return &answer.Value, nil
	}
}

// onlyOneOmitsUUID reports whether a list and a read differ only in that one left
// the UUID out. Where IDs are reused, that may be another machine.
func onlyOneOmitsUUID(read *core.VM, listed match.Candidate) bool {
	return (read.UUID == "" || listed.VM.UUID == "") && !listed.Backend.Driver.Traits().ReusesIDs
}

// refuseStopped reads the state of a VM that was matched by a name, if its list
// leaves that out. A stopped VM often has the name of its replacement.
func (c *cloud) refuseStopped(entry *entry, node *v1.Node, found match.Outcome) *core.Problem {
	if found.VM.State != core.Unknown || found.Rule != core.ByName && found.Rule != core.ByHostname {
		return nil
	}
	states := c.inventories[found.Backend.Name].States
	var problem *core.Problem
	switch answer := states.Answer(found.VM.Ref); {
	case answer.AskedAt.Before(entry.registered):
		problem = reason.New(reason.ReadingPlatform, "Still reading VM %s.", found.Candidate)
	case answer.Err != nil:
		problem = reason.New(reason.PlatformUnreadable, "VM %s fits this Node, but cannot be read: %v", found.Candidate, answer.Err)
	case answer.Value.State == core.Stopped:
		problem = reason.New(reason.VMNotFound, "VM %s fits this Node by name, but is stopped. Start it, or label the Node %s=<VM name or ID>.",
			found.Candidate, match.InstanceIDLabel)
	default:
		return nil
	}
	c.lookAgain(entry, node, nil)
	states.Ask(found.VM, notBefore(entry.registered, max(patience(entry.registered), found.Backend.Driver.Traits().CallPause)))
	return problem
}

// offeredAddresses returns a VM's addresses. Where only the guest knows them, it
// also sees to it that the guest is asked, or says why that cannot be done.
func (c *cloud) offeredAddresses(entry *entry, node *v1.Node, found match.Candidate) (offered []core.Address, noSource error) {
	guests, vm := c.inventories[found.Backend.Name].Addresses, found.VM
	always := found.Backend.Nodes.Addresses.AlwaysAskGuest
	if _, provided := node.Annotations[cloudapi.AnnotationAlphaProvidedIPAddr]; guests == nil || provided && !always {
		return vm.Addresses, nil
	}
	if !vm.GuestAgent {
		return nil, errNoAgent
	}
	if vm.State == core.Stopped {
		return nil, nil
	}

	answer, booted := guests.Answer(vm.Ref), c.roster.bootedAt(entry)
	pace := paceOfFallback
	if always {
		pace = paceWhereAlwaysAsked
	}
	age := max(time.Minute, time.Duration(c.roster.size())*pace)
	if !answer.Denied() && time.Since(booted) < startingFor && (answer.Err != nil || len(address.IPs(node.Status.Addresses)) == 0) {
		age = min(age, patience(booted)) // A guest that is still starting soon has more to say.
	}
	guests.Ask(vm, notBefore(booted, age))
	c.syncAfter(node, wait.Jitter(age, 0.5))
	if answer.Denied() {
		return answer.Value, answer.Err
	}
	return answer.Value, nil
}
