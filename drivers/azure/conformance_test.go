package azure

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/drivertest"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

func TestBalancerConformance(t *testing.T) {
	for name, kind := range map[string]armsim.Kind{"Standalone": armsim.Standalone, "Uniform": armsim.Uniform} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			drivertest.RunBalancer(t, func(t *testing.T) drivertest.BalancerPlatform {
				network := newSite(t, armsim.Options{}, "")
				return balancerPlatform{platform{lab: network.lab, kind: kind, ids: map[string]string{}}}
			})
		})
	}
}

type balancerPlatform struct{ platform }

var _ drivertest.PortPlatform = balancerPlatform{}

func (p balancerPlatform) Open() core.Backend {
	const network = "location: westeurope\nvnetName: vnet\nsubnetName: nodes\nsecurityGroupName: nsg\n"
	backend, _, err := open(minimal("resourceManagerEndpoint: "+p.URL()+"\n"+network+withSecret), p.Transport())
	require.NoError(p.t, err)
	backend.Driver.(*driver).sleep = func(ctx context.Context, d time.Duration) error {
		p.Advance(d)
		return ctx.Err()
	}
	return backend
}

func (p balancerPlatform) Writes() int { return len(p.Cloud.Writes()) }

// Objects also names the parts of the resources that Services share.
func (p balancerPlatform) Objects() []string {
	names := p.Names(group, "publicIPAddresses")
	for name, lb := range resourcesOf[plan.LoadBalancer](p, "loadBalancers") {
		names = append(names, name)
		names = append(names, childNames(lb.Properties.Frontends)...)
		names = append(names, childNames(lb.Properties.Rules)...)
		names = append(names, childNames(lb.Properties.Probes)...)
	}
	for _, security := range resourcesOf[plan.SecurityGroup](p, "networkSecurityGroups") {
		names = append(names, childNames(security.Properties.Rules)...)
	}
	return names
}

func (p balancerPlatform) Ports(address string) (ports []int32) {
	var publicIP string
	for _, ip := range resourcesOf[plan.PublicIP](p, "publicIPAddresses") {
		if ip.Properties.Address == address {
			publicIP = ip.ID
		}
	}
	for _, lb := range resourcesOf[plan.LoadBalancer](p, "loadBalancers") {
		for _, frontend := range lb.Properties.Frontends {
			for _, rule := range lb.Properties.Rules {
				isOnFrontend := rule.Properties.Frontend.Is(lb.ID + "/frontendIPConfigurations/" + frontend.Name)
				if isOnFrontend && frontend.Properties.PublicIP.Is(publicIP) {
					ports = append(ports, rule.Properties.FrontendPort)
				}
			}
		}
	}
	return ports
}

// resourcesOf returns the network resources of a kind by their names.
func resourcesOf[P any](p balancerPlatform, kind string) map[string]plan.Resource[P] {
	resources := map[string]plan.Resource[P]{}
	for _, name := range p.Names(group, kind) {
		var resource plan.Resource[P]
		require.NoError(p.t, json.Unmarshal(p.Body(armsim.NetworkID(group, kind, name)), &resource))
		resources[name] = resource
	}
	return resources
}

func childNames[P any](children []plan.Child[P]) (names []string) {
	for _, child := range children {
		names = append(names, child.Name)
	}
	return names
}
