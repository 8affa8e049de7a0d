package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// taintRace is how long after a VM has started its Node may still get the
// taint, because of reads made before the start.
const taintRace = 10 * time.Second

const (
	// guestRace is how long after a Node has registered it may get the addresses of the last
	// guest with its VMID, because a question to that guest was held up.
	guestRace = 20 * time.Second
	// templateUUID is that of a template with a fixed UUID, which all its copies share.
	templateUUID = "7e3b1a7e-0000-4000-8000-000000000001"
)

// soakVM is the true state of one VM and its Node.
type soakVM struct {
	estate.Machine
	driver, providerID, node string
	// byName says that the VM can be found only by its name.
	byName           bool
	stopped, deleted bool
	// restarted is zero for one that was never stopped.
	restarted time.Time
	// seen is the Node as the watch last showed it, or nil.
	seen *v1.Node
}

// truth judges each change to a Node against the VMs.
type truth struct {
	tally *tally

	mu     sync.Mutex
	vms    []*soakVM
	byNode map[string]*soakVM
	wrong  []error
}

func newTruth(tally *tally) *truth { return &truth{tally: tally, byNode: map[string]*soakVM{}} }

func (t *truth) locked(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	do()
}

func (t *truth) wrongDecisions() (err error) {
	t.locked(func() { err = errors.Join(t.wrong...) })
	return err
}

func (t *truth) judge(before, after *v1.Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if after == nil {
		vm := t.byNode[before.Name]
		if vm.seen = nil; !vm.deleted {
			t.wrong = append(t.wrong, fmt.Errorf("the Node %s was deleted, but its VM lives on %s", vm.node, vm.driver))
		}
		t.tally.add("Node deleted")
		return
	}

	vm, node := t.byNode[after.Name], Node{Node: after}
	vm.seen = after
	record := node.Record()
	wrongProviderID := node.Spec.ProviderID != "" && node.Spec.ProviderID != vm.providerID
	wrongRecord := record.ID != "" && (record.Backend != vm.driver || record.UUID != vm.UUID)
	if wrongProviderID || wrongRecord {
		t.wrong = append(t.wrong, fmt.Errorf("the Node %s is bound to %s %+v, but is %s %s",
			vm.node, node.Spec.ProviderID, record, vm.providerID, vm.UUID))
	}
	if before == nil {
		return
	}
	ips := node.Addresses(v1.NodeInternalIP)
	changed := !slices.Equal(ips, Node{Node: before}.Addresses(v1.NodeInternalIP))
	mayHaveRaced := vm.driver == "proxmox" && time.Since(node.CreationTimestamp.Time) <= guestRace
	if changed && !slices.Equal(ips, vm.IPs) && !mayHaveRaced {
		t.wrong = append(t.wrong,
			fmt.Errorf("the Node %s got the addresses %v, but its VM has %v", vm.node, ips, vm.IPs))
	}
	if Recorded(Node{Node: before}) != "" && Recorded(node) == "" {
		t.tally.add("Node bound")
	}
	if !(Node{Node: before}).HasTaint(ShutdownTaint) && node.HasTaint(ShutdownTaint) {
		if t.tally.add("Node tainted"); !vm.stopped && time.Since(vm.restarted) > taintRace {
			t.wrong = append(t.wrong,
				fmt.Errorf("the Node %s got the shutdown taint, but its VM runs on %s", vm.node, vm.driver))
		}
	}
}

// differences returns an error for each Node that does not yet match its VM.
func (t *truth) differences(platforms estate.Estate) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var differences []error
	for _, vm := range t.vms {
		var checks []Check
		switch {
		case vm.seen == nil && vm.deleted:
			continue
		case vm.seen == nil:
			differences = append(differences, fmt.Errorf("the Node %s is not there", vm.node))
			continue
		case vm.seen.Spec.ProviderID == "" && (vm.deleted || vm.stopped): // The VM went before it could be found.
			checks = []Check{Waiting, hasProblem}
		case vm.deleted && t.mayBeMadeAgain(vm):
			checks = []Check{hasProblem}
		// Such a providerID has only a UUID, so a VM that was never seen cannot be asked for.
		case vm.deleted && vm.driver == "vsphere" && Recorded(Node{Node: vm.seen}) != "":
			checks = []Check{hasProblem}
		case vm.deleted:
			checks = []Check{func(Node) string { return "it is still there" }}
		case vm.stopped:
			checks = []Check{ShutDown}
		default:
			checks = []Check{Initialised, Recorded, InternalIPs(vm.IPs...), NotShutDown, outOfService(false)}
			// Failover is on for Azure, where a Node that has long been silent says why its Pods stay.
			if isReady(vm.seen) || (Node{Node: vm.seen}).Problem().Reason != "KubeletSilent" {
				checks = append(checks, Problem(""))
			}
			if !vm.InSet { // Azure names no host of a scale set here.
				checks = append(checks, Label(hostLabel, platforms[vm.driver].HostName(vm.Host)))
			}
		}
		differences = append(differences, Node{Node: vm.seen}.Check(checks...))
	}
	return errors.Join(differences...)
}

func hasProblem(n Node) string {
	if n.Problem().Reason == "" {
		return "it does not say why"
	}
	return ""
}

// mayBeMadeAgain reports whether a deleted VM's name has gone to a VM whose kubelet is silent,
// and may yet register as the old Node.
func (t *truth) mayBeMadeAgain(old *soakVM) bool {
	heir := t.named(old.driver, old.Name)
	return heir != nil && old.driver != "proxmox" && (heir.seen == nil || !isReady(heir.seen))
}

// named returns the living VM that was created with that name, or nil.
func (t *truth) named(driver, name string) *soakVM {
	hasTheName := func(vm *soakVM) bool { return vm.driver == driver && vm.Name == name && !vm.deleted }
	if at := slices.IndexFunc(t.vms, hasTheName); at >= 0 {
		return t.vms[at]
	}
	return nil
}

func isReady(node *v1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue
	})
}

// create makes a VM and registers its Node. One that is found by UUID or providerID
// has the name of a VM on another platform, which no Node is to be bound to.
//
// A VM takes the first name that is free, as it does the lowest VMID, so a dead Node's is soon
// another's. Some share one UUID, but not on Proxmox VE, where nothing would tell such a VM from
// the last one with its VMID.
func (s *soak) create(random *rand.Rand, driver string) {
	number := len(s.truth.vms)
	free := 0
	for s.truth.named(driver, fmt.Sprint("vm-", free)) != nil {
		free++
	}
	vm := &soakVM{driver: driver, node: fmt.Sprint("node-", number), Machine: estate.Machine{
		Name: fmt.Sprint("vm-", free),
		UUID: uuid.NewString(),
		Host: random.IntN(estate.Hosts),
		IPs:  []string{fmt.Sprintf("10.1.%d.%d", number/250, number%250+1)},
	}}
	// hyperccm considers a taint or a deletion only for a Node whose kubelet is silent.
	kubelet, evidence := Kubelet{Name: vm.node, UUID: vm.UUID, NotReady: random.IntN(2) == 0}, random.IntN(5)
	switch {
	case evidence == 0:
		vm.byName, vm.Name = true, vm.node
		kubelet.UUID = ""
	case evidence == 4 && driver != "proxmox":
		vm.byName, vm.Name = true, vm.node
		vm.UUID, kubelet.UUID = templateUUID, templateUUID
		s.tally.add("UUID shared")
	case number < 100:
		count := len(estate.Drivers)
		other := estate.Drivers[(slices.Index(estate.Drivers, driver)+1+random.IntN(count-1))%count]
		s.Estate[other].Create(estate.Machine{Name: vm.node, UUID: uuid.NewString(), IPs: anIP})
	}
	vm.InSet = driver == "azure" && evidence == 1
	if vm.providerID = s.Estate[driver].Create(vm.Machine); evidence == 2 {
		kubelet.ProviderID = vm.providerID
	}
	s.truth.locked(func() { s.truth.vms, s.truth.byNode[vm.node] = append(s.truth.vms, vm), vm })
	s.Register(kubelet)
	if slices.ContainsFunc(s.truth.vms[:number], func(old *soakVM) bool { return old.providerID == vm.providerID }) {
		s.tally.add("providerID reused")
	}
	s.tally.add("VM created")
}

// change makes one random change to one VM. A loss is recorded in the truth before it happens, and a
// start after, so that a right decision is never taken for a wrong one.
func (s *soak) change(random *rand.Rand) {
	driver := estate.Drivers[random.IntN(len(estate.Drivers))]
	living := slices.DeleteFunc(slices.Clone(s.truth.vms), func(vm *soakVM) bool {
		return vm.deleted || vm.driver != driver
	})
	action := []string{"created", "deleted", "stopped", "migrated", "renamed", "silent", "heard"}[random.IntN(7)]
	if len(living) < 6 || action == "created" && len(living) < 25 {
		s.create(random, driver)
		return
	}
	vm, platform := living[random.IntN(len(living))], s.Estate[driver]
	switch {
	case action == "deleted":
		s.truth.locked(func() { vm.deleted = true })
		s.SetReady(false, vm.node)
		platform.Delete(vm.Name)
	case vm.stopped:
		action = "started"
		platform.Start(vm.Name)
		platform.Migrate(vm.Name, vm.Host)
		s.truth.locked(func() { vm.stopped, vm.restarted = false, time.Now() })
	case action == "stopped":
		s.truth.locked(func() { vm.stopped = true })
		s.SetReady(false, vm.node)
		platform.Stop(vm.Name)
	case action == "migrated":
		s.truth.locked(func() { vm.Host = random.IntN(estate.Hosts) })
		platform.Migrate(vm.Name, vm.Host)
	case action == "renamed" && !vm.byName:
		// The VM takes the name of another VM's Node. That Node's UUID must keep it from being bound to this VM.
		if other := living[random.IntN(len(living))]; !other.byName {
			platform.Rename(vm.Name, other.node)
		}
	case action == "silent" || action == "heard":
		s.SetReady(action == "heard", vm.node)
	default:
		return
	}
	s.tally.add(strings.NewReplacer("VM silent", "kubelet silent", "VM heard", "kubelet heard").Replace("VM " + action))
}
