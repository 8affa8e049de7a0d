package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

func TestAzurePrivateLinkUnderTheDocumentedRole(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	r.worker("worker", armsim.Standalone)
	linked := func(name string) func(*v1.Service) {
		return asking(isInternal, "true", "azure-pls-create", "true", "azure-pls-name", name)
	}
	linkID := func(name string) string { return armsim.NetworkID(azureGroup, "privateLinkServices", name) }
	exists := func(name string) bool { return r.arm.Body(linkID(name)) != nil }
	ccm := r.start("")
	shop, blog := r.expose("shop", linked("shop")), r.expose("blog", linked("blog"))
	for _, service := range []*v1.Service{shop, blog} {
		r.serves(service, neighbour, 80, r.workers...)
		Until(t, service.Name+" has its Private Link service", func() bool { return exists(service.Name) })
		r.arm.Connect(linkID(service.Name), "consumer")
	}
	r.awaitRounds(2)
	r.atRest(ccm)

	before := r.arm.Body(linkID("shop"))
	edit(t, r.Objects, shop, asking("azure-pls-visibility", "everyone"))
	assert.Contains(t, r.AwaitWarning("shop", "SyncLoadBalancerFailed"), "IDs of subscriptions")
	edit(t, r.Objects, blog, asking("azure-pls-visibility", "*"))
	assert.Contains(t, r.AwaitWarning("blog", "LoadBalancerWarning"), "loadBalancer.allowedSubscriptions")
	assert.Equal(t, string(before), string(r.arm.Body(linkID("shop"))))

	// A new leader finds the Private Link service that is no longer asked for.
	ccm.Stop()
	edit(t, r.Objects, blog, func(s *v1.Service) { delete(s.Annotations, beta+"azure-pls-create") })
	r.start("")
	Until(t, "blog has no Private Link service", func() bool { return !exists("blog") })
	r.serves(blog, neighbour, 80, r.workers...)
	r.delete(shop, blog)
	assert.False(t, exists("shop"))
	assert.Equal(t, []string{"ssh"}, r.contents())
}

func TestAzuresNodeFilterIsRefusedWithTheFix(t *testing.T) {
	t.Parallel()
	output, err := Command(t, "--node-filter-requirements=pool=a").CombinedOutput()
	assert.Error(t, err)
	assert.Contains(t, string(output), "nodes.unmanaged")
}
