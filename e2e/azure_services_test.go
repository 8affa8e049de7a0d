package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

// everyKind creates, edits and deletes a Service of each kind.
func (r *azureServiceRig) everyKind(whenCreated func()) {
	t := r.t
	mine := r.publicIP("Other-RG", "mine", `"owner": "me"`)
	before := r.contents()
	public := r.expose("public", dualStack)
	private := r.expose("private", with(dualStack, asking(isInternal, "true")))
	walled := r.expose("walled", with(from("10.1.0.0/25"), asking(isInternal, "true", isInternal+"-subnet", "apps",
		"azure-load-balancer-ipv4", "10.1.1.50", "azure-deny-all-except-load-balancer-source-ranges", "true")))
	named := r.expose("named", asking("azure-pip-name", "mine", "azure-load-balancer-resource-group", "Other-RG",
		"azure-disable-load-balancer-floating-ip", "true"))

	address := r.serves(public, stranger, 80, r.workers...)
	r.serves(public, stranger6, 80, r.workers6...)
	r.serves(private, neighbour, 80, r.workers...)
	r.serves(private, neighbour6, 80, r.workers6...)
	assert.Equal(t, "10.1.1.50", r.serves(walled, "10.1.0.5", 80, r.workers...))
	assert.NoError(t, r.reaches(neighbour, "10.1.1.50", 80))
	assert.Equal(t, mine, r.serves(named, stranger, 80, r.workers...))
	whenCreated()

	sharer := r.expose("sharer", with(onPort(443), asking("azure-load-balancer-ipv4", address)))
	edit(t, r.Objects, public, with(onPort(8080), from(officeRange)))
	edit(t, r.Objects, private, asking(isInternal, "false", "azure-load-balancer-resource-group", "Other-RG"))
	edit(t, r.Objects, walled, asking("azure-load-balancer-ipv4", "10.1.1.51"))
	assert.Equal(t, address, r.serves(public, office, 8080, r.workers...))
	assert.Equal(t, address, r.serves(sharer, stranger, 443, r.workers...))
	r.serves(private, stranger, 80, r.workers...)
	await(t, r.Objects, walled, func(s *v1.Service) bool { return addressOf(s) == "10.1.1.51" })
	assert.NoError(t, r.reaches(stranger, address, 8080))
	assert.NoError(t, r.reaches(office, address, 80))
	assert.NoError(t, r.reaches(neighbour, "10.1.1.51", 80))

	edit(t, r.Objects, private, func(s *v1.Service) { s.Annotations, s.Spec.Type = nil, v1.ServiceTypeClusterIP })
	r.delete(public, walled)
	assert.NoError(t, r.reaches(stranger, address, 443, r.workers...),
		"an address outlives the Service that it was made for")
	r.delete(sharer, named)
	await(t, r.Objects, private, func(s *v1.Service) bool { return len(s.Finalizers) == 0 && addressOf(s) == "" })
	assert.Equal(t, before, r.contents())
	assert.Equal(t, map[string]string{"owner": "me"},
		r.read(armsim.NetworkID("Other-RG", "publicIPAddresses", "mine")).Tags)
	assert.NotContains(t, string(r.arm.Body(r.vms["uniform"])), "backendAddressPools/")
}

func TestAzureServesEveryKindOfService(t *testing.T) {
	t.Parallel()
	for _, pools := range []string{"nodeIPConfiguration", "nodeIP"} {
		t.Run(pools, func(t *testing.T) {
			r := newAzureServiceRig(t, armsim.Options{OperationTime: 50 * time.Millisecond})
			r.threeWorkers()
			ccm := r.start(`"loadBalancerBackendPoolConfigurationType": "` + pools + `",`)
			r.everyKind(func() {
				r.awaitRounds(1)
				r.atRest(ccm)
				assert.Equal(t, pools == "nodeIP",
					r.writesTo("networkInterfaces")+r.writesTo("virtualMachineScaleSets") == 0)
			})
		})
	}
}

func TestAzureConvergesWhenKilledAfterEveryWrite(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{OperationTime: 500 * time.Millisecond})
	r.worker("standalone", armsim.Standalone)
	r.worker("uniform", armsim.Uniform)
	r.patience = 4 * time.Minute // Every write costs a start, which takes seconds on a busy machine.
	var running atomic.Pointer[Process]
	running.Store(r.start(""))
	r.arm.AfterWrite(func(armsim.Write) { running.Load().Kill() })
	var kills atomic.Int32
	done, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-done:
				return
			case <-running.Load().Done():
				kills.Add(1)
				running.Store(r.start(""))
			}
		}
	}()
	defer func() {
		r.arm.AfterWrite(nil)
		close(done)
		<-stopped
		running.Load().Kill()
	}()

	r.everyKind(func() {})
	assert.Greater(t, kills.Load(), int32(20))
}

func TestAzureAnnotationsShapeRulesAndProbes(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	r.worker("worker", armsim.Standalone)
	tuning := asking(
		"azure-dns-label-name", "shop",
		"azure-pip-tags", "team=web",
		"azure-load-balancer-tcp-idle-timeout", "30",
		"azure-allowed-service-tags", "AzureCloud",
		"azure-allowed-ip-ranges", "192.0.2.192/26, 192.0.2.128/26,192.0.2.130/32",
		"azure-load-balancer-health-probe-protocol", "http",
		"azure-load-balancer-health-probe-request-path", "/ready",
		"azure-load-balancer-health-probe-interval", "10",
		"port_443_health-probe_protocol", "https",
		"port_443_health-probe_port", "http",
		"port_443_health-probe_num-of-probe", "3",
		"port_81_no_probe_rule", "true",
		"port_82_no_lb_rule", "true",
	)
	tuned := r.expose("tuned", with(tuning, func(s *v1.Service) {
		s.Spec.SessionAffinity = v1.ServiceAffinityClientIP
		s.Spec.Ports = append(s.Spec.Ports, v1.ServicePort{Name: "a", Port: 443},
			v1.ServicePort{Name: "b", Port: 81}, v1.ServicePort{Name: "c", Port: 82},
			v1.ServicePort{Name: "dns", Port: 53, Protocol: v1.ProtocolUDP})
	}))
	local := r.expose("local", func(s *v1.Service) {
		s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
	})
	web := r.expose("web", func(s *v1.Service) { s.Spec.Ports[0].AppProtocol = new("http") })
	first := r.start(`"tags": "cost=42",`)
	r.serves(tuned, office, 443, r.workers...)
	r.serves(tuned, stranger, 443)
	r.serves(local, stranger, 80, r.workers...)
	assert.Contains(t, r.AwaitWarning("web", "LoadBalancerWarning"), "health-probe-request-path")
	assert.Equal(t, 1, r.writesTo("loadBalancers"), "Services that arrive together share a write")
	assert.Equal(t, 1, r.writesTo("networkSecurityGroups"))

	describe := func() (rules []string) {
		lb := r.read(publicLB).Properties
		for _, rule := range lb.LoadBalancingRules {
			p, probe := rule.Properties, child(lb.Probes, rule.Properties.Probe.ID)
			rules = append(rules, fmt.Sprintln(rule.Name, p.IdleTimeoutInMinutes, p.LoadDistribution, "|",
				probe.Name, probe.Properties.Protocol, probe.Properties.Port, probe.Properties.RequestPath,
				probe.Properties.IntervalInSeconds, probe.Properties.ProbeThreshold))
		}
		return rules
	}
	p := prefixOf(tuned)
	port, health := tuned.Spec.Ports[0].NodePort, local.Spec.HealthCheckNodePort
	localRule := fmt.Sprintf("%s-TCP-80 4 Default | %[1]s-TCP-%d Http %[2]d /healthz 5 2\n", prefixOf(local), health)
	assert.ElementsMatch(t, []string{
		fmt.Sprintf("%s-TCP-80 30 SourceIP | %[1]s-TCP-80 Http %d /ready 10 2\n", p, port),
		fmt.Sprintf("%s-TCP-443 30 SourceIP | %[1]s-TCP-443 Https %d /ready 10 3\n", p, port),
		p + "-TCP-81 30 SourceIP |   0  0 0\n", p + "-UDP-53 30 SourceIP |   0  0 0\n", localRule,
		fmt.Sprintf("%s-TCP-80 4 Default | %[1]s-TCP-80 Http %d / 5 2\n", prefixOf(web), web.Spec.Ports[0].NodePort),
	}, describe())
	ip := r.read(armsim.NetworkID(azureGroup, "publicIPAddresses", "orchard-"+p))
	assert.Equal(t, "shop", ip.Properties.DNSSettings.DomainNameLabel)
	assert.ElementsMatch(t, []string{"1", "2", "3"}, ip.Zones)
	assert.Equal(t, map[string]string{
		ownerTag:                      clusterUID(t, r.Guest),
		"cost":                        "42",
		"team":                        "web",
		"k8s-azure-cluster-name":      "orchard",
		"k8s-azure-service":           "kube-public/tuned",
		"k8s-azure-dns-label-service": "kube-public/tuned",
	}, ip.Tags)
	assert.Contains(t, string(r.arm.Body(nsg)), `"`+officeRange+`"`, "the ranges are merged")
	assert.Contains(t, string(r.arm.Body(nsg)), `"AzureCloud"`)

	first.Stop()
	r.start(`"clusterServiceLoadBalancerHealthProbeMode": "shared",`)
	r.delete(tuned)
	sharedRule := prefixOf(web) + "-TCP-80 4 Default | cluster-service-shared-health-probe Http 10256 /healthz 5 2\n"
	assert.ElementsMatch(t, []string{localRule, sharedRule}, describe())
	r.delete(web)
	assert.Len(t, r.read(publicLB).Properties.Probes, 1)
}

func TestAzureBadServiceAffectsNoOther(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	r.worker("worker", armsim.Standalone)
	r.start("")
	kept, typo := r.expose("kept", from(officeRange)), r.expose("typo", nil)
	address := r.serves(kept, office, 80, r.workers...)
	r.serves(typo, stranger, 80, r.workers...)
	misspelt := r.expose("misspelt", nil)
	r.serves(misspelt, stranger, 80, r.workers...)
	// Only ARM knows its service tags.
	r.arm.Intercept(func(w http.ResponseWriter, request *http.Request, arm http.Handler) {
		body, _ := io.ReadAll(request.Body)
		if request.Body = io.NopCloser(bytes.NewReader(body)); bytes.Contains(body, []byte("AzureClod")) {
			armsim.Fail(http.StatusBadRequest, "SecurityRuleInvalidAddressPrefix")(w, request, arm)
		} else {
			arm.ServeHTTP(w, request)
		}
	})

	edit(t, r.Objects, misspelt,
		asking("azure-allowed-service-tags", "AzureClod", "azure-allowed-ip-ranges", officeRange))
	sharing := asking(isInternal, "true", "azure-load-balancer-ipv4", "10.1.0.150")
	careless := r.expose("careless", with(sharing, onPort(81), asking("azure-allowed-ip-ranges", "10.0.0.1/8")))
	secondPort := func(s *v1.Service) { s.Spec.Ports = append(s.Spec.Ports, v1.ServicePort{Name: "second", Port: 81}) }
	edit(t, r.Objects, kept, with(secondPort, asking("azure-pls-create", "perhaps")))
	edit(t, r.Objects, typo, asking("azure-allowed-ip-ranges", "192.0.2.300/32,"+officeRange))
	nobody := r.expose("nobody", asking("azure-allowed-ip-ranges", "192.0.2.9/0"))
	bad := map[string]func(*v1.Service){
		"azure-load-balancer-tcp-idle-timeout": asking("azure-load-balancer-tcp-idle-timeout", "3"),
		isInternal:                             asking(isInternal, "True"),
		"health-probe-interval": asking("azure-load-balancer-health-probe-interval", "40",
			"port_80_health-probe_num-of-probe", "3"),
		"azure-pip-name":                     asking("azure-pip-name", "absent"),
		"azure-load-balancer-resource-group": asking("azure-load-balancer-resource-group", "../x"),
		"azure-pip-tags":                     asking("azure-pip-tags", "k8s-azure-service=other/one"),
		"a/b=c":                              asking("azure-pip-tags", "a/b=c"),
		"is taken":                           asking("azure-load-balancer-ipv4", address),
		"subnets/absent":                     asking(isInternal, "true", isInternal+"-subnet", "absent"),
		"10.9.9.9":                           asking(isInternal, "true", "azure-load-balancer-ipv4", "10.9.9.9"),
	}
	causes := map[*v1.Service]string{}
	for cause, change := range bad {
		causes[r.expose(fmt.Sprint("bad-", len(causes)), change)] = cause
	}
	good, goodInside := r.expose("good", nil), r.expose("good-inside", sharing)

	r.serves(good, stranger, 80, r.workers...)
	r.serves(goodInside, neighbour, 80, r.workers...)
	for service, cause := range causes {
		assert.Contains(t, r.AwaitWarning(service.Name, "SyncLoadBalancerFailed"), cause)
	}
	assert.Contains(t, r.AwaitWarning("kept", "SyncLoadBalancerFailed"), beta+"azure-pls-create")
	assert.NoError(t, r.reaches(office, address, 80, r.workers...))
	assert.NoError(t, r.reaches(stranger, address, 80))
	assert.NoError(t, r.reaches(office, address, 81))
	assert.Contains(t, r.AwaitWarning("typo", "LoadBalancerWarning"), "192.0.2.300/32")
	r.serves(typo, stranger, 80)
	r.serves(typo, office, 80, r.workers...)
	r.serves(nobody, stranger, 80)
	r.serves(careless, neighbour, 81)
	assert.Contains(t, r.AwaitWarning("misspelt", "LoadBalancerWarning"), "azure-allowed-service-tags")
	r.serves(misspelt, stranger, 80)
	r.serves(misspelt, office, 80, r.workers...)
	assert.Empty(t, slices.Concat(r.Warnings("good"), r.Warnings("good-inside")))

	all := []*v1.Service{kept, typo, misspelt, careless, nobody, good, goodInside}
	for service := range causes {
		all = append(all, service)
	}
	r.delete(all...)
	assert.Equal(t, []string{"ssh"}, r.contents())
}

func TestAzureServiceThatCannotBeSecuredGetsNoRule(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	r.worker("worker", armsim.Standalone)
	secures := func(action string) bool { return strings.HasSuffix(action, "networkSecurityGroups/write") }
	r.arm.SetRole(slices.DeleteFunc(documentedActions(t), secures)...)
	r.arm.Intercept(func(w http.ResponseWriter, request *http.Request, arm http.Handler) {
		// ARM is slow here, so that the retries of the Service meet a round that is under way.
		Elapse(request.Context(), 100*time.Millisecond)
		arm.ServeHTTP(w, request)
	})
	r.Start(strings.Replace(r.cloudConfig(""), `"1s"`, `"1m"`, 1), append(quickFlags, "--cluster-name=orchard")...)
	r.expose("walled", with(from("10.1.0.0/25"),
		asking(isInternal, "true", "azure-deny-all-except-load-balancer-source-ranges", "true")))
	assert.Contains(t, r.AwaitWarning("walled", "SyncLoadBalancerFailed"), "permission denied")

	// A back-off is a rate, so the rounds are counted over a period.
	rounds := r.arm.Requests("GET " + publicLB + "?")
	Elapse(t.Context(), 20*time.Second)
	assert.LessOrEqual(t, r.arm.Requests("GET "+publicLB+"?")-rounds, 5, "it backs off")
	assert.Empty(t, r.read(internalLB).Properties.LoadBalancingRules)
}

func TestAzurePoolsFollowTheNodes(t *testing.T) {
	t.Parallel()
	for _, pools := range []string{"nodeIPConfiguration", "nodeIP"} {
		t.Run(pools, func(t *testing.T) {
			r := newAzureServiceRig(t, armsim.Options{})
			keys := `"loadBalancerBackendPoolConfigurationType": "` + pools + `",`
			r.threeWorkers()
			r.worker("second-uniform", armsim.Uniform)
			// This Node has the name of a worker's VM, but is another machine.
			_, vmID := r.azure.seed(dualStackVM(armsim.Standalone, 90))
			r.Register(Kubelet{
				Name: "prod-vm-10", UUID: vmID, Labels: map[string]string{"node-role.kubernetes.io/control-plane": ""},
			})
			r.Register(Kubelet{
				Name: "metal", NodeIP: "10.1.0.91", Labels: map[string]string{"kubernetes.azure.com/managed": "false"},
			})
			first := r.start(keys)
			web := r.expose("web", asking("azure-disable-load-balancer-floating-ip", "true"))
			r.serves(web, stranger, 80, r.workers...)

			r.Edit("uniform", func(node *v1.Node) { node.Labels[v1.LabelNodeExcludeBalancers] = "" })
			require.NoError(t, r.Objects.Delete(t.Context(), r.Node("flex").Node))
			r.worker("late", armsim.Flex)
			inPool := func(workers ...string) {
				r.serves(web, stranger, 80, workers...)
				Eventually(t, func() error {
					members := r.arm.Members(publicLB + "/backendAddressPools/orchard")
					if !slices.Equal(members, workers) {
						return fmt.Errorf("the pool has %v, want %v", members, workers)
					}
					return nil
				})
			}
			inPool(r.workers[0], r.workers[3], r.workers[4])

			first.Kill()
			require.NoError(t, r.Objects.Delete(t.Context(), r.Node("standalone").Node))
			second := r.start(keys)
			inPool(r.workers[3], r.workers[4])
			assert.NotContains(t, string(r.arm.Body(nsg)), r.workers[0])

			// With no VM in sight, nobody leaves the pool.
			second.Kill()
			r.arm.SetRole("Microsoft.Network/*", "Microsoft.Compute/virtualMachineScaleSets/*")
			r.start(keys).AwaitLog("Cannot read the platform")
			r.serves(r.expose("blind", nil), stranger, 80, r.workers[3], r.workers[4])
			assert.NoError(t, r.reaches(stranger, r.awaitAddress(web), 80, r.workers[3], r.workers[4]))
		})
	}
}
