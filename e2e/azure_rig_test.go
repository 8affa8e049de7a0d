package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

const (
	beta       = "service.beta.kubernetes.io/"
	ownerTag   = "hyperccm-cluster-uid-orchard"
	isInternal = "azure-load-balancer-internal"
)

type azureServiceRig struct {
	serviceRig
	azureNetwork
	azure azureRig
	t     *testing.T
	// workers and workers6 are the addresses of the Nodes that belong in the pools.
	workers, workers6 []string
	vms               map[string]string
	// patience is how long a Service may take to be served or deleted.
	patience time.Duration
}

func newAzureServiceRig(t *testing.T, options armsim.Options) *azureServiceRig {
	azure := newAzureRig(t, options)
	r := &azureServiceRig{
		serviceRig: serviceRig{Guest: azure.Guest, t: t}, azureNetwork: newAzureNetwork(t, azure.arm),
		azure: azure, t: t, vms: map[string]string{}, patience: time.Minute,
	}
	t.Cleanup(func() {
		for _, write := range r.arm.Writes() {
			assert.NotEmpty(t, write.IfMatch+write.IfNoneMatch, "%+v has no precondition", write)
		}
		assert.Zero(t, r.arm.Throttled())
	})
	return r
}

func dualStackVM(kind armsim.Kind, number int) armsim.VM {
	ips := []armsim.IP{{Private: fmt.Sprint("10.1.0.", number)}, {Private: fmt.Sprint("fd00:1::", number)}}
	return armsim.VM{
		Kind: kind, Set: fmt.Sprint("set", kind), Name: fmt.Sprint("Prod-VM-", number),
		ComputerName: "host", Zone: "1", NICs: []armsim.NIC{{IPs: ips}},
	}
}

// worker adds a Node that is named after neither its VM nor its computerName.
func (r *azureServiceRig) worker(name string, kind armsim.Kind) {
	vm := dualStackVM(kind, 10+len(r.vms))
	r.vms[name] = r.azure.add(name, vm)
	r.workers, r.workers6 = append(r.workers, vm.NICs[0].IPs[0].Private), append(r.workers6, vm.NICs[0].IPs[1].Private)
}

func (r *azureServiceRig) threeWorkers() {
	r.worker("standalone", armsim.Standalone)
	r.worker("flex", armsim.Flex)
	r.worker("uniform", armsim.Uniform)
}

func (r *azureServiceRig) cloudConfig(keys string) string {
	if !strings.Contains(keys, `"loadBalancer":`) {
		keys += `"loadBalancer": {"allowedResourceGroups": ["Other-RG"]},`
	}
	return strings.Replace(r.azure.cloudConfig(), `"nodes": {`, networkKeys+keys+`"nodes": {`, 1)
}

func (r *azureServiceRig) start(keys string, flags ...string) *Process {
	return r.Start(r.cloudConfig(keys), slices.Concat(quickFlags, []string{"--cluster-name=orchard"}, flags)...)
}

// asking sets annotations, which are given as pairs of a name and a value.
// Each name gets the prefix of Azure's annotations.
func asking(pairs ...string) func(*v1.Service) {
	return func(service *v1.Service) {
		for pair := range slices.Chunk(pairs, 2) {
			metav1.SetMetaDataAnnotation(&service.ObjectMeta, beta+pair[0], pair[1])
		}
	}
}

func with(changes ...func(*v1.Service)) func(*v1.Service) {
	return func(service *v1.Service) {
		for _, change := range changes {
			change(service)
		}
	}
}

func onPort(port int32) func(*v1.Service) { return func(s *v1.Service) { s.Spec.Ports[0].Port = port } }

func from(ranges ...string) func(*v1.Service) {
	return func(s *v1.Service) { s.Spec.LoadBalancerSourceRanges = ranges }
}

func dualStack(s *v1.Service) { s.Spec.IPFamilyPolicy = new(v1.IPFamilyPolicyRequireDualStack) }

func prefixOf(s *v1.Service) string { return ("a" + strings.ReplaceAll(string(s.UID), "-", ""))[:32] }

// serves waits until the Service's address of the caller's family leads to those machines, and returns it.
func (r *azureServiceRig) serves(service *v1.Service, caller string, port int32, machines ...string) (address string) {
	r.t.Helper()
	EventuallyWithin(r.t, r.patience, func() error {
		now := &v1.Service{}
		require.NoError(r.t, r.Objects.Get(r.t.Context(), client.ObjectKeyFromObject(service), now))
		for _, ingress := range now.Status.LoadBalancer.Ingress {
			if address = ingress.IP; strings.Contains(address, ":") == strings.Contains(caller, ":") {
				return r.reaches(caller, address, port, machines...)
			}
		}
		return fmt.Errorf("the Service %s has no address: %v", service.Name, r.Warnings(service.Name))
	})
	return address
}

func (r *azureServiceRig) delete(services ...*v1.Service) {
	r.t.Helper()
	for _, service := range services {
		require.NoError(r.t, r.Objects.Delete(r.t.Context(), service))
	}
	for _, service := range services {
		EventuallyWithin(r.t, r.patience, func() error {
			if err := r.Objects.Get(r.t.Context(), client.ObjectKeyFromObject(service), &v1.Service{}); err != nil {
				return client.IgnoreNotFound(err)
			}
			return fmt.Errorf("the Service %s is still there: %v", service.Name, r.Warnings(service.Name))
		})
	}
}

// assertOnlyMarked fails unless all that was written is this cluster's tag, once, on each resource that is its own.
func (r *azureServiceRig) assertOnlyMarked(before map[string]armResource) {
	r.t.Helper()
	var written []string
	for _, write := range r.arm.Writes() {
		written = append(written, write.ID)
	}
	require.ElementsMatch(r.t, slices.Collect(maps.Keys(before)), written)
	for id, want := range before {
		got := r.read(id)
		assert.Equal(r.t, clusterUID(r.t, r.Guest), got.Tags[ownerTag])
		delete(got.Tags, ownerTag)
		assert.True(r.t, maps.Equal(want.Tags, got.Tags), "%v", got.Tags)
		assert.Equal(r.t, want.Properties, got.Properties)
	}
}

func (r *azureServiceRig) readAll(ids ...string) map[string]armResource {
	all := map[string]armResource{}
	for _, id := range ids {
		all[id] = r.read(id)
	}
	return all
}

// awaitRoundsOf waits until so many rounds that begin after now are over. Each round begins with a read of
// the resource, and rounds do not overlap, so the read of the next one shows that the last has ended.
func (r *azureServiceRig) awaitRoundsOf(id string, rounds int) {
	r.t.Helper()
	AwaitGrowth(r.t, rounds+1, "reads of "+id, func() int { return r.arm.Requests("GET " + id + "?") })
}

// awaitRounds waits for so many whole rounds over the Services.
func (r *azureServiceRig) awaitRounds(rounds int) {
	r.t.Helper()
	r.awaitRoundsOf(internalLB, rounds)
}

// atRest checks that two whole rounds write nothing, to Azure or to the Services.
func (r *azureServiceRig) atRest(ccm *Process) {
	r.t.Helper()
	writes, patches := len(r.arm.Writes()), requests(ccm, "PATCH")
	r.awaitRounds(2)
	assert.Empty(r.t, r.arm.Writes()[writes:])
	assert.Equal(r.t, patches, requests(ccm, "PATCH"))
}
