package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

// churnTime is how long a stranger's VM keeps changing.
const churnTime = 15 * time.Second

// expose makes LoadBalancer Services, each with a Pod on the first Node.
func (l *lab) expose(count int) {
	l.each(count, func(i int) {
		meta := metav1.ObjectMeta{Namespace: metav1.NamespacePublic, Name: fmt.Sprint("web-", i)}
		meta.Labels = map[string]string{discoveryv1.LabelServiceName: meta.Name}
		require.NoError(l, errors.Join(
			l.guest.Objects.Create(l.Context(), &v1.Service{
				ObjectMeta: meta,
				Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 80}}},
			}),
			l.guest.Objects.Create(l.Context(), &discoveryv1.EndpointSlice{
				ObjectMeta: meta, AddressType: discoveryv1.AddressTypeIPv4,
				Endpoints: []discoveryv1.Endpoint{
					{Addresses: []string{"10.244.0.1"}, NodeName: new(machineOf(0).Name)},
				},
			})))
	})
}

// onKubeVirt runs a part of a scenario with one Node and one stranger's VM.
func (t trial) onKubeVirt(run func(*lab, *estate.KubeVirt)) {
	t.in("kubevirt", 0, func(l *lab) {
		l.addStrangers(1)
		l.join(machineOf(0), true)
		run(l, l.platform.(*estate.KubeVirt))
	})
}

// churn gives a stranger's VM a new address five times a second, for churnTime.
func (l *lab) churn() {
	for i, end := 0, time.Now().Add(churnTime); time.Now().Before(end); i++ {
		l.platform.(estate.Platform).SetIPs(machineOf(strangers).Name, fmt.Sprint("10.2.0.", i%250+1))
		l.Elapse(200 * time.Millisecond)
	}
}

// awaitQuiet returns once the CCM has made at least that many calls, and then none for two seconds.
func (l *lab) awaitQuiet(least int) {
	for l.Context().Err() == nil {
		calls := l.platform.Calls()
		l.Elapse(2 * time.Second)
		if calls >= least && calls == l.platform.Calls() {
			return
		}
	}
}

// awaitAddresses returns once each Service that expose has made shows an address.
func (l *lab) awaitAddresses() {
	harness.Until(l, "every Service has an address", func() bool {
		var services v1.ServiceList
		require.NoError(l, l.guest.Objects.List(l.Context(), &services, client.InNamespace(metav1.NamespacePublic)))
		return !slices.ContainsFunc(services.Items, func(s v1.Service) bool {
			return len(s.Status.LoadBalancer.Ingress) == 0
		})
	})
}

func manyServices(t trial) {
	var cpu []time.Duration
	for _, size := range []int{125, 500} {
		t.onKubeVirt(func(l *lab, vms *estate.KubeVirt) {
			vms.Grant(vms.Name, harness.Rule("*", "discovery.k8s.io", "endpointslices"))
			l.expose(size)
			ccm := l.start("loadBalancer: {selectorless: true, enableEPSController: true}\n")
			l.awaitQuiet(2 * size)
			syncs := ccm.Metric("workqueue_adds_total", "service")
			l.churn()
			cpu = append(cpu, cpuTime(l.Stage, ccm.PID()))
			if size == 500 {
				l.report("Services synced while a stranger's VM changes", 0,
					ccm.Metric("workqueue_adds_total", "service")-syncs)
			}
		})
	}
	t.report("500 Services with slices, times the CPU of 125", 5, cpu[1].Seconds()/cpu[0].Seconds())
}

func refusedServices(t trial) {
	t.onKubeVirt(func(l *lab, vms *estate.KubeVirt) {
		const size = 125
		none := v1.ResourceList{v1.ResourceServicesLoadBalancers: resource.MustParse("0")}
		quota := &v1.ResourceQuota{
			ObjectMeta: metav1.ObjectMeta{Namespace: vms.Name, Name: "none"}, Spec: v1.ResourceQuotaSpec{Hard: none},
		}
		require.NoError(l, l.infra.Objects.Create(l.Context(), quota))
		quota.Status = v1.ResourceQuotaStatus{Hard: none, Used: none}
		require.NoError(l, l.infra.Objects.Status().Update(l.Context(), quota))
		l.expose(size)
		l.start("")
		l.churn()
		tries := vms.Requests("POST /api/v1/namespaces/" + vms.Name + "/services")
		require.Greater(l, tries, size, "no Service was tried again")
		// A back-off that starts at a second and doubles gives tries at 0, 1, 3, 7 and 15 s.
		l.report("tries of each Service in the first 15 s", 5, float64(tries)/size)
	})
}

func noIPMode(t trial) {
	t.onKubeVirt(func(l *lab, vms *estate.KubeVirt) {
		const size = 50
		l.platform.Break(kubevirtsim.WithoutIPMode)
		l.expose(size)
		l.start("")
		l.awaitQuiet(size)
		var infra v1.ServiceList
		require.NoError(l, l.infra.Objects.List(l.Context(), &infra, client.InNamespace(vms.Name)))
		require.Len(l, infra.Items, size)
		for i, service := range infra.Items {
			service.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: fmt.Sprint("203.0.113.", i+1)}}
			require.NoError(l, l.infra.Objects.Status().Update(l.Context(), &service))
		}
		l.awaitAddresses()
		writes := writesOnceQuiet(l.Stage, l.guest)
		l.churn()
		l.report("writes in 15 s", 0, float64(countWrites(l.Stage, l.guest)-writes))
	})
}

// azureJoin adds a VM just after a list, which is the worst time.
func azureJoin(t trial) {
	t.in("azure", 0, func(l *lab) {
		arm := l.platform.(*estate.Azure)
		require.NoError(l, errors.Join(
			arm.Put(armsim.NetworkID(estate.AzureGroup, "virtualNetworks", "vnet"),
				`{"location": "westeurope", "properties": {
					"subnets": [{"name": "nodes", "properties": {"addressPrefix": "10.1.0.0/16"}}]}}`),
			arm.Put(armsim.NetworkID(estate.AzureGroup, "networkSecurityGroups", "nsg"),
				`{"location": "westeurope", "properties": {"securityRules": []}}`)))
		pool := armsim.NetworkID(estate.AzureGroup, "loadBalancers", "kubernetes") + "/backendAddressPools/kubernetes"
		join := func(i int) time.Duration {
			m, start := machineOf(i), time.Now()
			m.InSet = false
			l.join(m, true)
			harness.Poll{Limit: 2 * neverFollowed, Tick: 50 * time.Millisecond}.Eventually(l, func() error {
				if !slices.Contains(arm.Members(pool), m.IPs[0]) && time.Since(start) < neverFollowed {
					return errors.New("the Node is not in the pool")
				}
				return nil // A Node that never joins is reported as having taken neverFollowed.
			})
			return time.Since(start)
		}
		l.expose(1)
		l.start("location: westeurope\nvnetName: vnet\nsubnetName: nodes\n" +
			"securityGroupName: nsg\nloadBalancerSku: standard\n")
		require.Less(l, join(0), neverFollowed, "the first Node never joined the pool")
		l.report("seconds until a Node that registers initialised is in the pool", 10, join(1).Seconds())
	})
}
