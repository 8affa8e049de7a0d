package azure

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
)

// CheckRights lists the NICs and public IPs of the VM's group, whose failure a
// list of VMs survives.
func (d *driver) CheckRights(ctx context.Context, vm core.VM) []core.Right {
	nics, publicIPs := core.Right{Name: "read NICs", Loses: "addresses"}, core.Right{Name: "read public IPs", Loses: "ExternalIPs"}
	arm, group, err := d.reach(ctx, vm.Ref.Scope)
	if err != nil {
		return []core.Right{{Name: nics.Name, Err: err}}
	}
	if _, err := d.groupNetwork(arm.rest).nics.list(ctx, group); err != nil {
		nics.Err = explain(err)
	}
	if _, err := d.groupNetwork(arm.rest).publicIPs.list(ctx, group); err != nil {
		publicIPs.Err = explain(err)
	}
	return []core.Right{nics, publicIPs}
}

// CheckRights asks ARM which actions the identity has on each resource.
func (b *balancer) CheckRights(ctx context.Context) []core.Right {
	const loses = "LoadBalancer Services"
	c := b.config
	group := func(subscription, name string) string {
		return "/subscriptions/" + subscription + "/resourceGroups/" + name
	}
	onBalancer, onNetwork := []string{"read", "write", "delete", "backendAddressPools/join/action"}, []string{"subnets/join/action"}
	if c.PoolsByIP {
		onBalancer, onNetwork = []string{"read", "write", "delete", "backendAddressPools/read", "backendAddressPools/write"}, append(onNetwork, "joinLoadBalancer/action")
	}
	results := []core.Right{
		b.checkActions(ctx, "manage load balancers", loses, group(c.Subscription, c.BalancerGroup), "Microsoft.Network/loadBalancers/", onBalancer...),
		b.checkActions(ctx, "manage public IPs", "public Services", group(c.Subscription, c.Group), "Microsoft.Network/publicIPAddresses/",
			"read", "write", "delete", "join/action"),
		{Name: "change the security group", Loses: "public Services", Err: plainError("the cloud-config has no `securityGroupName`")},
		{Name: "join the virtual network", Loses: "internal Services", Err: plainError("the cloud-config has no `vnetName`")},
	}
	if c.SecurityGroup != "" {
		results[2] = b.checkActions(ctx, results[2].Name, loses, c.SecurityGroup, "Microsoft.Network/networkSecurityGroups/", "read", "write")
	}
	if c.Network != "" {
		results[3] = b.checkActions(ctx, results[3].Name, loses, c.Network, "Microsoft.Network/virtualNetworks/", onNetwork...)
	}
	if !c.PoolsByIP {
		home := group(b.subscription, c.Group)
		results = append(results, b.checkActions(ctx, "put NICs into pools", loses, home, "Microsoft.", b.machineActions(ctx, home)...))
	}
	return results
}

// machineActions returns those that the kinds of machine in a group need, to join pools. What cannot be listed needs none.
func (b *balancer) machineActions(ctx context.Context, group string) []string {
	actions := sets.New[string]()
	clients, err := b.clients(ctx)
	if err != nil {
		return nil // The check of the actions meets the same error.
	}
	if vms, _ := listOf[reference](ctx, clients.rest, group+"/providers/Microsoft.Compute/virtualMachines"); len(vms) > 0 {
		actions.Insert("Network/networkInterfaces/write", "Network/networkSecurityGroups/join/action")
	}
	scaleSets, _ := listOf[armcompute.VirtualMachineScaleSet](ctx, clients.rest, group+"/providers/Microsoft.Compute/virtualMachineScaleSets")
	for _, set := range scaleSets {
		actions.Insert("Compute/virtualMachineScaleSets/write", "Network/networkSecurityGroups/join/action")
		if isUniform(&set) {
			actions.Insert("Compute/virtualMachineScaleSets/virtualMachines/write")
		}
	}
	return sets.List(actions)
}

// CheckRights asks about the table or, if that has to be made, about its group.
func (r *router) CheckRights(ctx context.Context) []core.Right {
	scope, _, _ := strings.Cut(r.table, "/providers/")
	if table, err := r.read(ctx); err == nil && table.Exists() {
		scope = r.table
	}
	return []core.Right{r.checkActions(ctx, "change the route table", "routes", scope, "Microsoft.Network/routeTables/", "read", "write")}
}

// permission is what one role allows.
type permission struct{ Actions, NotActions []string }

func (p permission) allows(action string) bool {
	fits := func(pattern string) bool {
		return regexp.MustCompile(`(?i)^` + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + `$`).MatchString(action)
	}
	return slices.ContainsFunc(p.Actions, fits) && !slices.ContainsFunc(p.NotActions, fits)
}

// checkActions only reads. Each action is the prefix and one of the ends.
func (c *connection) checkActions(ctx context.Context, name, loses, scope, prefix string, ends ...string) core.Right {
	result := core.Right{Name: name, Loses: loses}
	clients, err := c.clients(ctx)
	if err != nil {
		result.Err = explain(err)
		return result
	}
	place := scope[strings.LastIndex(scope, "/")+1:]
	permissions, err := listOf[permission](ctx, clients.rest, scope+"/providers/Microsoft.Authorization/permissions")
	if provesAbsent(err) || err == nil && permissions == nil {
		result.Err = fmt.Errorf("%q does not exist, or the identity has no role on it; check the cloud-config", place)
		return result
	} else if err != nil && !isDenied(err) {
		result.Err = err
		return result
	}
	var lacking []string
	for _, end := range ends {
		if !slices.ContainsFunc(permissions, func(p permission) bool { return p.allows(prefix + end) }) {
			lacking = append(lacking, prefix+end)
		}
	}
	if lacking != nil {
		result.Err = fmt.Errorf("on %q, give the identity %s", place, strings.Join(lacking, ", "))
	}
	return result
}
