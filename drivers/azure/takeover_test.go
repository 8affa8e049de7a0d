package azure

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

// These tests are about what others have made: users, installers, the autoscaler, and an earlier Service.

var securityGroupID = armsim.NetworkID(group, "networkSecurityGroups", "nsg")

// asking sets annotations, as pairs of a name and a value. Each name gets the prefix of Azure's.
func asking(service *v1.Service, pairs ...string) *v1.Service {
	if service.Annotations == nil {
		service.Annotations = map[string]string{}
	}
	for i := 0; i < len(pairs); i += 2 {
		service.Annotations["service.beta.kubernetes.io/"+pairs[i]] = pairs[i+1]
	}
	return service
}

func (s *site) tagsOf(id string) map[string]string {
	var resource struct{ Tags map[string]string }
	require.NoError(s.t, json.Unmarshal(s.Body(id), &resource))
	return resource.Tags
}

func (s *site) putPublicIP(name, tags, properties string) (id string) {
	id = armsim.NetworkID(group, "publicIPAddresses", name)
	require.NoError(s.t, s.Put(id, fmt.Sprintf(
		`{"location": "westeurope", "sku": {"name": "Standard"}, "tags": {%s}, "properties": {%s}}`, tags, properties)))
	return id
}

// putBalancer makes another owner's public load balancer with one pool, and returns the pool's ID.
func (s *site) putBalancer(name string) string {
	id := armsim.NetworkID(group, "loadBalancers", name)
	require.NoError(s.t, s.Put(id, fmt.Sprintf(`{"location": "westeurope", "sku": {"name": "Standard"}, "properties": {
		"frontendIPConfigurations": [{"name": "theirs", "properties": {"publicIPAddress": {"id": %q}}}],
		"backendAddressPools": [{"name": %q}]}}`, s.putPublicIP(name+"-ip", "", ""), name)))
	return id + "/backendAddressPools/" + name
}

func TestAScaleSetThatIsEmptiedKeepsThePoolInItsModel(t *testing.T) {
	s, web := newSite(t, armsim.Options{}, ""), newService(1)
	s.addVM(armsim.Standalone, "10.1.0.10")
	last := s.addVM(armsim.Uniform, "10.1.0.11")
	s.serve(web)
	s.edit = func(member *core.Member) { member.Excluded = strings.HasPrefix(member.Name, "set") }
	s.serve(web)
	require.Equal(t, []string{"10.1.0.10"}, s.Members(publicPool))
	s.Delete(last)
	s.addVM(armsim.Uniform, "10.1.0.12")
	assert.Contains(t, s.Members(publicPool), "10.1.0.12", "the next instance boots inside the pool")
}

func TestAUsersTagCalledServiceIsNotOurs(t *testing.T) {
	for _, tags := range []string{`"Service": "shop"`, `"service": "shop"`, `"Service": "ns/web-1"`} {
		s, web := newSite(t, armsim.Options{}, ""), asking(newService(1), "azure-pip-name", "theirs")
		s.addVM(armsim.Standalone, "10.1.0.10")
		id := s.putPublicIP("theirs", tags, "")
		before := s.tagsOf(id)
		s.serve(web)
		assert.Equal(t, before, s.tagsOf(id), tags)
		s.serve(asking(web, "azure-pip-name", ""))
		assert.Equal(t, before, s.tagsOf(id), tags)
		assert.Zero(t, s.Requests("PUT "+id)+s.Requests("DELETE "+id), tags)
	}
}

func TestSystemTagsAloneStripNothingThatIsShared(t *testing.T) {
	for keys, stay := range map[string]bool{"systemTags: aks\n": true, "systemTags: aks\ntags: a=b\n": false} {
		s := newSite(t, armsim.Options{}, keys)
		s.addVM(armsim.Standalone, "10.1.0.10")
		require.NoError(t, s.Put(securityGroupID, `{"location": "westeurope", "tags": {"owner": "network"}}`))
		s.serve(newService(1))
		assert.Equal(t, stay, s.tagsOf(securityGroupID)["owner"] != "", keys)
	}
}

func TestWithoutAFloatingIPEveryMemberOfThePoolIsLetIn(t *testing.T) {
	s := newSite(t, armsim.Options{}, "")
	web := asking(newService(1), "azure-disable-load-balancer-floating-ip", "true")
	s.addVM(armsim.Standalone, "10.1.0.10")
	plane := s.addVM(armsim.Standalone, "10.1.0.11")
	s.edit = func(member *core.Member) {
		if member.Name == "vm-10.1.0.11" {
			member.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
		}
	}
	s.serve(web)
	require.NotContains(t, string(s.Body(securityGroupID)), "10.1.0.11")
	require.NoError(t, s.Join(plane, publicPool))
	s.serve(web)
	assert.Contains(t, string(s.Body(securityGroupID)), "10.1.0.11")
}

func TestAPreconfiguredPoolThatIsEmptyIsReported(t *testing.T) {
	s, web := newSite(t, armsim.Options{}, "preConfiguredBackendPoolLoadBalancerTypes: all\n"), newService(1)
	vm := s.addVM(armsim.Standalone, "10.1.0.10")
	assert.Contains(t, s.balance(web)[0].Warning, "preConfiguredBackendPoolLoadBalancerTypes")
	require.NoError(t, s.Join(vm, publicPool))
	s.serve(web)
}

func TestNodesInAnotherLoadBalancerAreSkippedOnce(t *testing.T) {
	for _, kind := range []armsim.Kind{armsim.Standalone, armsim.Uniform} {
		s, web := newSite(t, armsim.Options{}, ""), newService(1)
		theirs := s.putBalancer("other")
		for i := range 34 {
			require.NoError(t, s.Join(s.addVM(kind, fmt.Sprint("10.1.0.", 10+i)), theirs))
		}
		s.balance(web)
		outcome := s.balance(web)[0]
		assert.Empty(t, outcome.Pending)
		assert.Contains(t, outcome.Warning, "another load balancer")

		reads := func() int { return s.Requests("-nic0?") + s.Requests("/set/virtualMachines/") }
		before := reads()
		s.balance(web)
		assert.LessOrEqual(t, reads()-before, 2)

		s.addVM(armsim.Standalone, "10.1.0.99")
		s.serve(web)
		assert.Equal(t, []string{"10.1.0.99"}, s.Members(publicPool))
	}
}

func TestANodeThatLeavesAnotherLoadBalancerJoinsOurs(t *testing.T) {
	s, web := newSite(t, armsim.Options{}, ""), newService(1)
	require.NoError(t, s.Join(s.addVM(armsim.Standalone, "10.1.0.10"), s.putBalancer("other")))
	s.balance(web)
	require.NoError(t, s.Remove(armsim.NetworkID(group, "loadBalancers", "other")))
	s.serve(web)
	assert.Equal(t, []string{"10.1.0.10"}, s.Members(publicPool))
}

func TestAProbePathThatIsNotUsedGetsAWarning(t *testing.T) {
	const path = "azure-load-balancer-health-probe-request-path"
	local := func(service *v1.Service) *v1.Service {
		service.Spec.Type, service.Spec.HealthCheckNodePort = v1.ServiceTypeLoadBalancer, 31000
		service.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
		return service
	}
	s := newSite(t, armsim.Options{}, "")
	s.addVM(armsim.Standalone, "10.1.0.10")
	assert.Contains(t, s.balance(local(asking(newService(1), path, "/ready")))[0].Warning, path)
	s.serve(local(asking(newService(1), path, "/healthz")))

	s = newSite(t, armsim.Options{}, "clusterServiceLoadBalancerHealthProbeMode: shared\n")
	s.addVM(armsim.Standalone, "10.1.0.10")
	assert.Contains(t, s.balance(asking(newService(1), path, "/ready"))[0].Warning, path)
}

func TestAServiceThatIsMadeAgainGetsItsDNSLabel(t *testing.T) {
	s := newSite(t, armsim.Options{}, "")
	s.addVM(armsim.Standalone, "10.1.0.10")
	s.serve(asking(newService(1), "azure-dns-label-name", "shop"))
	// The first one's finalizer was removed by hand, so its frontend and its public IP are left over.
	again := asking(newService(2), "azure-dns-label-name", "shop")
	again.Name = "web-1"
	s.serve(again)
	itsIP := armsim.NetworkID(group, "publicIPAddresses", "c-a"+strings.Repeat("2", 31))
	assert.Contains(t, string(s.Body(itsIP)), "shop")

	s.putPublicIP("theirs", "", `"dnsSettings": {"domainNameLabel": "blog"}`)
	outcomes := s.balance(again, asking(newService(3), "azure-dns-label-name", "blog"),
		asking(newService(4), "azure-dns-label-name", "shop"))
	require.NoError(t, outcomes[0].Err)
	assert.ErrorContains(t, outcomes[1].Err, `the public IP "theirs" has the DNS label "blog"`)
	assert.ErrorContains(t, outcomes[2].Err, `has the DNS label "shop"`)
}
