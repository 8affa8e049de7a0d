package azure

import (
	"encoding/json"
	"net/http"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

const partner, otherGroup = "44444444-dddd-4444-8444-444444444444", "Network-RG"

var linkID = armsim.NetworkID(group, "privateLinkServices", "link")

func newLinkSite(t *testing.T, keys string) *site {
	s := newSite(t, armsim.Options{}, keys)
	s.owner = core.Owner{UID: "ours"}
	require.NoError(t, s.Put(armsim.NetworkID(group, "virtualNetworks", "vnet"), `{"location": "westeurope",
		"properties": {"subnets": [{"name": "nodes", "properties": {"addressPrefix": "10.1.0.0/24"}},
		{"name": "apps", "properties": {"addressPrefix": "10.1.1.0/24"}}]}}`))
	s.addVM(armsim.Standalone, "10.1.0.10")
	return s
}

// linked returns an internal Service that asks for the Private Link service "link".
func linked(number int, pairs ...string) *v1.Service {
	service := asking(newService(number), "azure-load-balancer-internal", "true", "azure-pls-create", "true")
	return asking(asking(service, "azure-pls-name", "link"), pairs...)
}

// settle runs the round that notes the group and the round that acts, and returns all that the first Service is told.
func (s *site) settle(services ...*v1.Service) string {
	s.balance(services...)
	outcome := s.balance(services...)[0]
	if outcome.Err != nil {
		return outcome.Err.Error()
	}
	return outcome.Warning + outcome.Pending
}

func (s *site) release(services ...*v1.Service) error {
	demand := core.Demand{ClusterName: "c", Owner: s.owner, Leaving: services}
	return s.balancer.Balance(s.t.Context(), demand)[services[0].UID].Err
}

// putPeersLink gives a Service the Private Link service that cloud-provider-azure would, for this cluster or another.
func (s *site) putPeersLink(service *v1.Service, cluster string) {
	require.Empty(s.t, s.settle(service))
	link := stored[plan.PrivateLink](s, linkID)
	link.Tags = map[string]string{"k8s-azure-cluster-name": cluster, "k8s-azure-owner-service": "ns/" + service.Name}
	link.Properties.Visibility.IDs = []string{partner}
	body, err := json.Marshal(link)
	require.NoError(s.t, err)
	require.NoError(s.t, s.Put(linkID, string(body)))
	s.Connect(linkID, "consumer")
	delete(service.Annotations, plan.LinkGroupAnnotation)
}

func TestAPrivateLinkServiceFollowsItsAnnotations(t *testing.T) {
	s := newLinkSite(t, "loadBalancer: {allowedSubscriptions: ["+partner+"]}\n")
	web := linked(1, "azure-pls-visibility", partner, "azure-pls-fqdns", "a.example b.example",
		"azure-pls-proxy-protocol", "true", "azure-pls-ip-configuration-ip-address-count", "2",
		"azure-pls-ip-configuration-ip-address", "10.1.0.50")
	assert.NotEmpty(t, s.balance(web)[0].Pending)
	assert.Nil(t, s.Body(linkID), "its group is noted first, so that it can never be lost sight of")
	s.serve(web)
	link := stored[plan.PrivateLink](s, linkID).Properties
	assert.Equal(t, []string{partner}, link.Visibility.IDs)
	assert.Equal(t, []string{"a.example", "b.example"}, link.FQDNs)
	assert.True(t, link.ProxyProtocol)
	require.Len(t, link.Addresses, 2)
	assert.Equal(t, "nodes-link-static-10.1.0.50", link.Addresses[0].Name)

	writes := len(s.Writes())
	s.serve(web)
	assert.Len(t, s.Writes(), writes)

	s.Connect(linkID, "consumer")
	s.serve(asking(web, "azure-pls-visibility", "", "azure-pls-fqdns", "", "azure-pls-proxy-protocol", "false"))
	link = stored[plan.PrivateLink](s, linkID).Properties
	assert.Empty(t, link.Visibility.IDs)
	assert.Empty(t, link.FQDNs)
	assert.False(t, link.ProxyProtocol)
	assert.Len(t, link.Connections, 1)

	require.NoError(t, s.release(web))
	assert.Empty(t, append(s.Names(group, "privateLinkServices"), s.Names(group, "loadBalancers")...))
}

func TestAPrivateLinkServiceThatIsNoLongerAskedForIsDeleted(t *testing.T) {
	for name, edit := range map[string][]string{
		"turned off":          {"azure-pls-create", "false"},
		"with a bad value":    {"azure-pls-create", "", "azure-load-balancer-tcp-idle-timeout", "soon"},
		"on the other side":   {"azure-pls-create", "", "azure-load-balancer-internal", "false"},
		"with another subnet": {"azure-pls-create", "", "azure-load-balancer-internal-subnet", "apps"},
	} {
		s, web := newLinkSite(t, ""), linked(1)
		require.Empty(t, s.settle(web))
		s.Connect(linkID, "consumer")
		s.balance(asking(web, edit...))
		assert.Nil(t, s.Body(linkID), name)
	}
}

func TestAPrivateLinkServiceMovesOnlyToAnAddressThatAzureAccepts(t *testing.T) {
	s, web := newLinkSite(t, ""), linked(1)
	require.Empty(t, s.settle(web))
	s.Connect(linkID, "consumer")
	before := string(s.Body(linkID))
	assert.Contains(t, s.settle(asking(web, "azure-load-balancer-ipv4", "10.9.9.9")), "PrivateIPAddressNotInSubnet")
	assert.Equal(t, before, string(s.Body(linkID)))

	assert.Empty(t, s.settle(asking(web, "azure-load-balancer-ipv4", "10.1.0.77")))
	frontends := stored[plan.LoadBalancer](s, internalLB).Properties.Frontends
	require.Len(t, frontends, 1)
	assert.Equal(t, "10.1.0.77", frontends[0].Properties.Address)
	assert.Equal(t, frontends[0].Name, path.Base(stored[plan.PrivateLink](s, linkID).Properties.Frontends[0].ID))
}

func TestABadValueLeavesAPrivateLinkServiceAsItIs(t *testing.T) {
	s, other := newLinkSite(t, ""), newService(2)
	first := linked(1)
	require.Empty(t, s.settle(first, other))
	before := string(s.Body(linkID))
	for edit, fix := range map[string]string{
		"create=ture":                              "write true or false",
		"name=a/b":                                 "write up to 80",
		"name=other":                               "cannot be renamed",
		"resource-group=a/b":                       "the name of a resource group",
		"ip-configuration-subnet=nowhere":          "there is no subnet",
		"ip-configuration-ip-address-count=9":      "from 1 to 8",
		"ip-configuration-ip-address=fd00::1":      "IPv4 addresses",
		"ip-configuration-ip-address=10.1.0":       "IPv4 addresses",
		"ip-configuration-ip-address=10.9.9.9":     "PrivateIPAddressNotInSubnet",
		"ip-configuration-ip-address=10.1.0.10":    "PrivateIPAddressIsAllocated",
		"ip-configuration-ip-address=1.1.1.1 ::1":  "joined by spaces",
		"fqdns=a.example,b.example":                "joined by spaces",
		"proxy-protocol=yes":                       "write true or false",
		"visibility=everyone":                      "IDs of subscriptions",
		"auto-approval=" + partner + "," + partner: "joined by spaces",
	} {
		name, value, _ := strings.Cut(edit, "=")
		web := asking(first.DeepCopy(), "azure-pls-"+name, value)
		assert.Contains(t, s.settle(web, other), fix, edit)
		assert.Equal(t, before, string(s.Body(linkID)), edit)
		assert.NoError(t, s.balance(web, other)[1].Err, edit)
	}
}

func TestWhatAPrivateLinkServiceReachesBeyondTheClusterNeedsAKey(t *testing.T) {
	for _, c := range []struct{ annotation, value, key, allowed string }{
		{"azure-pls-visibility", partner, "allowedSubscriptions", partner},
		{"azure-pls-visibility", "*", "allowedSubscriptions", "'*'"},
		{"azure-pls-auto-approval", partner, "allowedSubscriptions", "'*'"},
		{"azure-pls-ip-configuration-subnet", "apps", "allowedSubnets", "apps"},
		{"azure-pls-resource-group", otherGroup, "allowedResourceGroups", otherGroup},
	} {
		reaches := func(s *site) bool {
			isElsewhere := s.Names(otherGroup, "privateLinkServices") != nil
			return isElsewhere || strings.Contains(string(s.Body(linkID)), c.value)
		}
		s := newLinkSite(t, "")
		assert.Contains(t, s.settle(linked(1, c.annotation, c.value)), "loadBalancer."+c.key)
		assert.False(t, reaches(s), c.annotation)
		assert.Zero(t, s.Requests("PUT "+armsim.NetworkID(group, "virtualNetworks", "vnet")+"/subnets/apps"))

		s = newLinkSite(t, "loadBalancer: {"+c.key+": ["+c.allowed+"]}\n")
		assert.Empty(t, s.settle(linked(1, c.annotation, c.value)))
		assert.True(t, reaches(s), c.annotation)
	}
}

func TestAPrivateLinkServiceHarmsNoOtherService(t *testing.T) {
	const address = "azure-load-balancer-ipv4"
	s, shop := newLinkSite(t, ""), asking(newService(1), "azure-load-balancer-internal", "true", address, "10.1.0.77")
	shop.Annotations[core.ShareWithAnnotation] = "blog"
	s.serve(shop)
	blog := linked(2, address, "10.1.0.77")
	blog.Namespace, blog.Spec.Ports[0].Port = "blog", 81
	assert.Contains(t, s.settle(blog, shop), "it would also publish the rule")
	assert.Nil(t, s.Body(linkID))

	require.Empty(t, s.settle(asking(shop, "azure-pls-create", "true", "azure-pls-name", "link"), blog))
	before := string(s.Body(linkID))
	assert.Contains(t, s.settle(blog, shop), "the Service ns/web-1 decides its settings")
	assert.Contains(t, s.settle(linked(3), shop, blog), `the name "link" is taken`)
	s.settle(asking(blog, "azure-pls-create", "false"), shop)
	assert.Equal(t, before, string(s.Body(linkID)))

	// A Service that shares it cannot keep the owner's ports published.
	delete(asking(blog, "azure-pls-create", "true").Annotations, "service.beta.kubernetes.io/azure-pls-name")
	require.Empty(t, s.settle(blog, shop))
	s.settle(asking(shop, "azure-pls-create", "false"), blog)
	assert.Empty(t, s.Names(group, "privateLinkServices"))
}

func TestThePrivateLinkServicesOfOthers(t *testing.T) {
	t.Run("a swap keeps what would need a key", func(t *testing.T) {
		s, web := newLinkSite(t, ""), linked(1)
		s.putPeersLink(web, "c")
		assert.Contains(t, s.settle(asking(web, "azure-pls-visibility", partner)), "keeps")
		assert.Equal(t, []string{partner}, stored[plan.PrivateLink](s, linkID).Properties.Visibility.IDs)
	})
	t.Run("and what the peer has kept unasked, until its frontend goes", func(t *testing.T) {
		s, web := newLinkSite(t, ""), linked(1)
		s.putPeersLink(web, "c")
		s.settle(asking(web, "azure-pls-create", "false"))
		require.NotNil(t, s.Body(linkID))
		require.NoError(t, s.release(web))
		assert.Nil(t, s.Body(linkID))
	})
	t.Run("another cluster's is never written", func(t *testing.T) {
		s, web := newLinkSite(t, ""), linked(1)
		s.putPeersLink(web, "other")
		before := string(s.Body(linkID))
		assert.Contains(t, s.settle(web), `"link", which is not this cluster's`)
		assert.ErrorContains(t, s.release(web), `"link", which is not this cluster's`)
		assert.Equal(t, before, string(s.Body(linkID)))
	})
}

func TestAClusterWithoutPrivateLinkNeedsNoRightsForIt(t *testing.T) {
	s, web := newLinkSite(t, ""), newService(1)
	s.Intercept(func(w http.ResponseWriter, r *http.Request, arm http.Handler) {
		if strings.Contains(r.URL.Path, "privateLinkServices") {
			armsim.Fail(http.StatusForbidden, "AuthorizationFailed")(w, r, arm)
		} else {
			arm.ServeHTTP(w, r)
		}
	})
	s.serve(web)
	assert.Zero(t, s.Requests("privateLinkServices"))
	assert.Contains(t, s.settle(linked(2), web), "permission denied")
	assert.NoError(t, s.release(web))
}
