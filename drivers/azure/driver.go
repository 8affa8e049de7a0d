// Package azure reports the VMs of Azure resource groups: standalone, and in Flex
// and Uniform scale sets. It does the Node work of both cloud-provider-azure and
// its cloud-node-manager, from Azure Resource Manager (ARM) alone, and serves
// load balancers and routes.
//
// It is for a program that builds its own hyperccm, which passes Open to app.Main.
package azure

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/utils/lru"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
	"github.com/hyperccm/hyperccm/drivers/internal/kubevip"
)

const errNotARM plainError = "the answer is not that of Azure Resource Manager; check `cloud`, and any proxy between"

type driver struct {
	*connection
	// server names the resource manager.
	server string
	// home is the scope of the configured resource group.
	home core.Scope
	// zoneless says that the cloud has fault domains only.
	zoneless bool
	labels   core.LabelPolicy
}

var (
	_ core.Completer    = (*driver)(nil)
	_ core.Locator      = (*driver)(nil)
	_ core.Rotator      = (*driver)(nil)
	_ core.ServerLister = (*driver)(nil)
	_ core.VIPReporter  = (*driver)(nil)
)

// Traits paces the reads of one VM a little below the 12 a minute that ARM allows.
func (d *driver) Traits() core.Traits {
	return core.Traits{
		ScopeKind: "resource group", OpenScopes: true, ScopePrefix: d.subscription + "/", CallPause: 6 * time.Second,
		ProviderIDs: []string{providerIDPrefix + "<the VM's resource ID>"},
		Hidden:      "The identity sees only the VMs that its role is assigned on, so check that assignment's scope.",
	}
}

func (d *driver) Scopes() []core.Scope { return []core.Scope{d.home} }

func (d *driver) VIPAnnotation() string { return kubevip.Addresses }

// Servers names the cloud, because a subscription's ID is unique only within one.
func (d *driver) Servers(core.Scope) []string { return []string{d.server} }

// parsed caches the Refs of providerIDs, because the core parses a Node's for every decision.
// It has room for twice the Nodes that Kubernetes supports.
var parsed = lru.New(10_000)

func (d *driver) Parse(providerID string) (core.Ref, bool) {
	prefix := providerID[:min(len(providerID), len(providerIDPrefix))]
	if !strings.EqualFold(prefix, providerIDPrefix) {
		return core.Ref{}, false
	}
	if cached, found := parsed.Get(providerID); found {
		ref, ok := cached.(core.Ref)
		return ref, ok
	}
	ref, ok := refOf(providerID[len(providerIDPrefix):])
	if ok {
		parsed.Add(providerID, ref)
	}
	return ref, ok
}

// Locate reads the label of a Node whose VM is in another group.
func (d *driver) Locate(_ string, labels, _ map[string]string) core.Clue {
	if group := labels[plan.GroupLabel]; plan.ValidName(group) {
		return core.Clue{Ref: core.Ref{Scope: scopeOf(d.subscription, group)}}
	}
	return core.Clue{}
}

// reach returns the client for a scope, and the name of its resource group.
func (d *driver) reach(ctx context.Context, scope core.Scope) (*rest, string, error) {
	subscription, group, _ := strings.Cut(string(scope), "/")
	if subscription != d.subscription {
		return nil, "", fmt.Errorf("the cloud-config names subscription %s; check subscriptionId", d.subscription)
	}
	arm, err := d.client(ctx)
	return arm, group, err
}

// Probe reads the first page of the group's VMs.
func (d *driver) Probe(ctx context.Context, scope core.Scope) error {
	arm, group, err := d.reach(ctx, scope)
	if err != nil {
		return err
	}
	body, err := arm.fetch(ctx, arm.url(d.inCompute(group, "virtualMachines")))
	if err == nil {
		err = json.Unmarshal(body, &struct{}{})
	}
	return explain(err)
}

func (d *driver) Rotate(_ core.Scope, from core.Driver) { d.rotate(from.(*driver).connection) }

// Get reads one VM live. It leaves the addresses out, as no decision on a live read needs them.
func (d *driver) Get(ctx context.Context, ref core.Ref) (core.VM, error) {
	arm, group, err := d.reach(ctx, ref.Scope)
	if err != nil {
		return core.VM{}, err
	}
	set, instanceID, uniform := strings.Cut(ref.ID, "/")
	id := d.inCompute(group, "virtualMachines/"+ref.ID)
	if uniform {
		id = d.inSet(group, set, "virtualMachines/"+instanceID)
	}
	var found machine
	err = arm.decode(ctx, arm.url(id)+withState, &found)
	if uniform && hasCode(err, "NotFound", "ResourceNotFound") {
		if doubt := d.checkUniform(ctx, arm, group, set); doubt != nil {
			return core.VM{}, doubt
		}
	}

	switch vm, ok := d.describe(found); {
	case provesAbsent(err):
		return core.VM{}, core.ErrGone
	case err != nil:
		return core.VM{}, explain(err)
	case !ok || vm.Ref != ref:
		return core.VM{}, errNotARM
	default:
		return vm, nil
	}
}

// checkUniform fails for an ID in the Uniform form whose set is a Flex one. ARM does not find
// the members of such a set by that ID, though they exist.
func (d *driver) checkUniform(ctx context.Context, arm *rest, group, name string) error {
	var set scaleSet
	err := arm.decode(ctx, arm.url(d.inCompute(group, "virtualMachineScaleSets/"+name)), &set)
	switch {
	case provesAbsent(err):
	case err != nil:
		return explain(err)
	case !set.isUniform():
		return errors.New("its providerID has the form for a Uniform scale set, but the set is Flexible; " +
			"register the Node again")
	}
	return nil
}

// Complete reads the fault domain of a VM that is in no availability zone. Lists
// have it only for Uniform scale sets.
func (d *driver) Complete(ctx context.Context, vm core.VM, _ time.Time) (core.VM, error) {
	if vm.Zone != "" || strings.Contains(vm.Ref.ID, "/") {
		return vm, nil
	}
	live, err := d.Get(ctx, vm.Ref)
	vm.Zone, vm.UUID = live.Zone, live.UUID
	return vm, err
}
