package azure

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
)

// CheckRights lists the NICs and public IPs of the VM's group. List succeeds without those rights,
// so it would not show that they are missing.
func (d *driver) CheckRights(ctx context.Context, vm core.VM) []core.Right {
	nics := core.Right{Name: "read NICs", Loses: "addresses"}
	publicIPs := core.Right{Name: "read public IPs", Loses: "ExternalIPs"}
	arm, group, err := d.reach(ctx, vm.Ref.Scope)
	if err != nil {
		return []core.Right{{Name: nics.Name, Err: err}}
	}
	network := d.groupNetwork(arm)
	_, nics.Err = network.nics.list(ctx, group)
	_, publicIPs.Err = network.publicIPs.list(ctx, group)
	return []core.Right{nics, publicIPs}
}

// CheckRights asks ARM which actions the identity has on each resource.
func (b *balancer) CheckRights(ctx context.Context) []core.Right {
	const loses = "LoadBalancer Services"
	c := b.config
	onBalancer := []string{"read", "write", "delete", "backendAddressPools/join/action"}
	onNetwork := []string{"subnets/join/action"}
	if c.PoolsByIP {
		onBalancer = []string{"read", "write", "delete", "backendAddressPools/read", "backendAddressPools/write"}
		onNetwork = append(onNetwork, "joinLoadBalancer/action")
	}

	balancers := core.Right{Name: "manage load balancers", Loses: loses}
	balancers.Err = b.checkActions(ctx, plan.GroupID(c.Subscription, c.BalancerGroup),
		"Microsoft.Network/loadBalancers/", onBalancer...)

	publicIPs := core.Right{Name: "manage public IPs", Loses: "public Services"}
	publicIPs.Err = b.checkActions(ctx, plan.GroupID(c.Subscription, c.Group),
		"Microsoft.Network/publicIPAddresses/", "read", "write", "delete", "join/action")

	security := core.Right{Name: "change the security group", Loses: loses}
	if c.SecurityGroup == "" {
		security.Loses, security.Err = "public Services", plainError("the cloud-config has no `securityGroupName`")
	} else {
		security.Err = b.checkActions(ctx, c.SecurityGroup, "Microsoft.Network/networkSecurityGroups/", "read", "write")
	}

	network := core.Right{Name: "join the virtual network", Loses: loses}
	if c.Network == "" {
		network.Loses, network.Err = "internal Services", plainError("the cloud-config has no `vnetName`")
	} else {
		network.Err = b.checkActions(ctx, c.Network, "Microsoft.Network/virtualNetworks/", onNetwork...)
	}

	rights := []core.Right{balancers, publicIPs, security, network}
	if !c.PoolsByIP {
		rights = append(rights, b.checkLinkRights(ctx))
		err := b.checkActions(ctx, plan.GroupID(b.subscription, c.Group), "Microsoft.", b.machineActions(ctx)...)
		rights = append(rights, core.Right{Name: "put NICs into pools", Loses: loses, Err: err})
	}
	return rights
}

func (b *balancer) checkLinkRights(ctx context.Context) core.Right {
	c := b.config
	err := b.checkActions(ctx, plan.GroupID(c.Subscription, c.LinkGroup), "Microsoft.Network/privateLinkServices/",
		"read", "write", "delete", "privateEndpointConnections/read", "privateEndpointConnections/delete")
	if err == nil && c.Network != "" {
		err = b.checkActions(ctx, c.Network, "Microsoft.Network/virtualNetworks/subnets/", "read", "write")
	}
	return core.Right{Name: "manage Private Link services", Loses: "the annotation azure-pls-create", Err: err}
}

// machineActions returns the actions that it takes to put the group's kinds of machine into pools.
// A kind that cannot be listed adds none.
func (b *balancer) machineActions(ctx context.Context) []string {
	actions := sets.New[string]()
	arm, err := b.client(ctx)
	if err != nil {
		return nil // checkActions meets the same error, and reports it.
	}
	if vms, _ := listOf[reference](ctx, arm, b.inCompute(b.config.Group, "virtualMachines")); len(vms) > 0 {
		actions.Insert("Network/networkInterfaces/write", "Network/networkSecurityGroups/join/action")
	}
	scaleSets, _ := listOf[scaleSet](ctx, arm, b.inCompute(b.config.Group, "virtualMachineScaleSets"))
	for _, set := range scaleSets {
		actions.Insert("Compute/virtualMachineScaleSets/write", "Network/networkSecurityGroups/join/action")
		if set.isUniform() {
			actions.Insert("Compute/virtualMachineScaleSets/virtualMachines/write")
		}
	}
	return sets.List(actions)
}

// CheckRights asks about the route table or, if that has yet to be made, about its group.
func (r *router) CheckRights(ctx context.Context) []core.Right {
	scope, _, _ := strings.Cut(r.table, "/providers/")
	if table, err := r.read(ctx); err == nil && table.Exists() {
		scope = r.table
	}
	err := r.checkActions(ctx, scope, "Microsoft.Network/routeTables/", "read", "write")
	return []core.Right{{Name: "change the route table", Loses: "routes", Err: err}}
}

// permission is what one role allows.
type permission struct{ Actions, NotActions []string }

func (p permission) allows(action string) bool {
	fits := func(pattern string) bool {
		expression := strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*")
		return regexp.MustCompile(`(?i)^` + expression + `$`).MatchString(action)
	}
	return slices.ContainsFunc(p.Actions, fits) && !slices.ContainsFunc(p.NotActions, fits)
}

// checkActions fails unless the identity has each action on a resource or a group. An action is
// the prefix and one of the ends. It only reads the identity's permissions, and tries nothing.
func (c *connection) checkActions(ctx context.Context, scope, prefix string, ends ...string) error {
	arm, err := c.client(ctx)
	if err != nil {
		return explain(err)
	}
	place := lastPart(scope)
	permissions, err := listOf[permission](ctx, arm, scope+"/providers/Microsoft.Authorization/permissions")
	if provesAbsent(err) || err == nil && permissions == nil {
		return fmt.Errorf("%q does not exist, or the identity has no role on it; check the cloud-config", place)
	} else if err != nil && !isDenied(err) {
		return err
	}
	var lacking []string
	for _, end := range ends {
		if !slices.ContainsFunc(permissions, func(p permission) bool { return p.allows(prefix + end) }) {
			lacking = append(lacking, prefix+end)
		}
	}
	if lacking != nil {
		return fmt.Errorf("on %q, give the identity %s", place, strings.Join(lacking, ", "))
	}
	return nil
}
