package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/harvestersim"
)

const ownerLabel = "hyperccm.io/cluster-uid"

// secondCluster returns a cluster whose load balancers go to the same namespace.
func (r serviceRig) secondCluster() serviceRig {
	r.Guest = clusters.guest(r.t)
	if r.isHarvester() {
		harvestersim.StartKubeVIP(r.t, r.Cluster, ourClass)
	}
	return r
}

func (r serviceRig) isHarvester() bool { return r.cloudConfig == r.vms.Kubeconfig() }

func TestASecondClusterOfTheSameNameTakesNothingUnlessItReplacesTheFirst(t *testing.T) {
	onBothPlatforms(t, func(t *testing.T, first serviceRig) {
		first.allocate()
		firstCCM := first.start()
		address := first.awaitAddress(first.expose("web", nil))
		object := first.awaitObjects(1)[0]
		assert.Equal(t, clusterUID(t, first.Guest), object.GetLabels()[ownerLabel])

		second := first.secondCluster()
		secondCCM := second.startWith("")
		namesake := second.expose("web", setting(vipAddresses, address))
		await(t, second.Objects, namesake, func(s *v1.Service) bool {
			return addressOf(s) != "" && addressOf(s) != address
		})
		await(t, first.infra, object, func(now client.Object) bool { return now.GetUID() == object.GetUID() })
		first.awaitObjects(2)

		firstCCM.Stop()
		secondCCM.Stop()
		second.startWith(fmt.Sprintf("loadBalancer: {formerClusterUIDs: [%s]}\n", clusterUID(t, first.Guest)))
		assert.Equal(t, clusterUID(t, second.Guest), first.awaitObjects(1)[0].GetLabels()[ownerLabel])
	})
}

// randomRequest gives a Service some of what is bad, or names the victim's address.
func randomRequest(random *rand.Rand, victim string) func(*v1.Service) {
	changes := []func(*v1.Service){
		onPort(80 + random.Int32N(3)), from([][]string{nil, {officeRange}}[random.IntN(2)]...),
	}
	for _, change := range []func(*v1.Service){
		fixed(victim), external(victim), setting(vipAddresses, victim), setting(dnsKey, "bank.example.com"),
		annotated("ipam", "static"), annotated("ipam", "magic"), annotated("primary-service", "kube-public/web"),
		setting(backendKey, "absent"), setting(vipIgnore, "false"), setting(rangesAnnotation, officeRange),
	} {
		if random.IntN(4) == 0 {
			changes = append(changes, change)
		}
	}
	return func(s *v1.Service) {
		s.Annotations = map[string]string{"hyperccm.io/served-by": s.Annotations["hyperccm.io/served-by"]}
		s.Spec.LoadBalancerIP, s.Spec.ExternalIPs = "", nil
		with(changes...)(s)
	}
}

// checkReach fails while a Service has the victim's address, or is open to more than it asks for.
func (r serviceRig) checkReach(service *v1.Service, victim string) error {
	now := await(r.t, r.Objects, service, func(*v1.Service) bool { return true })
	asksInSpec, asksByAnnotation := now.Spec.LoadBalancerSourceRanges != nil, now.Annotations[rangesAnnotation] != ""
	if r.isHarvester() {
		isIgnored := now.Annotations[vipIgnore] == "true"
		namesIt := now.Annotations[vipAddresses] == victim ||
			now.Annotations[vipAddresses] == "" && now.Spec.LoadBalancerIP == victim
		isOpen := asksByAnnotation && !asksInSpec && (!isIgnored || addressOf(now) != "")
		if addressOf(now) == victim || namesIt && !isIgnored || isOpen {
			return fmt.Errorf("kube-vip may announce %v", now)
		}
		return nil
	}
	infra := r.infraNow(service)
	isOpen := (asksInSpec || asksByAnnotation) && infra.Spec.LoadBalancerSourceRanges == nil
	hasOtherPort := targetsOf(infra) != nil && infra.Spec.Ports[0].Port != now.Spec.Ports[0].Port
	if isOpen || hasOtherPort || slices.Contains(infra.Spec.ExternalIPs, victim) || infra.Annotations[dnsKey] != "" {
		return fmt.Errorf("the infra Service is %v", infra)
	}
	return nil
}

// drivers/azure has the same test for Azure.
func TestWhateverAnAuthorWritesTheOthersServiceStaysAndClosingWins(t *testing.T) {
	onBothPlatforms(t, func(t *testing.T, r serviceRig) {
		r.allocate()
		r.start()
		victim := r.expose("web", from(officeRange))
		address := r.awaitAddress(victim)
		r.awaitEvent(victim, "EnsuredLoadBalancer", "")
		object := r.awaitObjects(1)[0]

		second := r.secondCluster()
		second.startWith("")
		authors := []struct {
			serviceRig
			service *v1.Service
		}{{r, r.expose("web", inOtherNamespace)}, {second, second.expose("web", nil)}}
		for _, author := range authors {
			author.awaitAddress(author.service)
		}
		versions := func() []string {
			return []string{
				await(t, r.Objects, victim, func(*v1.Service) bool { return true }).ResourceVersion,
				await(t, r.infra, object, func(client.Object) bool { return true }).GetResourceVersion(),
			}
		}
		before := versions()

		random := rand.New(rand.NewPCG(1, 0))
		for range 60 {
			author := authors[random.IntN(len(authors))]
			edit(t, author.Objects, author.service, randomRequest(random, address))
			Eventually(t, func() error { return author.checkReach(author.service, address) })
		}
		for _, author := range authors {
			edit(t, author.Objects, author.service, setting(backendKey, ""))
			require.NoError(t, author.Objects.Delete(t.Context(), author.service))
			author.awaitGone(author.service)
		}
		assert.Equal(t, before, versions())
		r.awaitObjects(1)
	})
}
