package plan

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	webPrefix = "a0123456789abcdef0123456789abcde"
	edge      = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/publicIPPrefixes/edge"
	isInside  = "azure-load-balancer-internal=true "
	haPorts   = "azure-load-balancer-enable-high-availability-ports=true"
)

// readWeb reads a Service with a UDP and a TCP port. Its annotations are name=value, joined by spaces.
func readWeb(annotations string) (*Service, error) {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "web", UID: "01234567-89ab-cdef-0123-456789abcdef"},
		Spec: v1.ServiceSpec{IPFamilies: []v1.IPFamily{v1.IPv4Protocol}, Ports: []v1.ServicePort{
			{Protocol: v1.ProtocolUDP, Port: 53, NodePort: 30053},
			{Protocol: v1.ProtocolTCP, Port: 80, NodePort: 30080},
		}},
	}
	for pair := range strings.FieldsSeq(annotations) {
		name, value, _ := strings.Cut(pair, "=")
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, annotationPrefix+name, value)
	}
	return Read(service, Config{Group: "g"})
}

func newWorld(cluster string) *World {
	return &World{Cluster: cluster, Config: Config{
		Subscription: "s", Group: "g", BalancerGroup: "g", Location: "l", Network: "/vnet", Subnet: "nodes",
	}}
}

// serve plans a Service into a world, as if ARM had accepted each step and given the address 192.0.2.1.
func serve(t *testing.T, w *World, s *Service) (ip Resource[PublicIP], lb LoadBalancer, security SecurityGroup) {
	require.NoError(t, w.Choose(s))
	for _, id := range s.PublicIPs() {
		present, _ := w.publicIP(id)
		present.ID = id
		var err error
		ip, err = w.Claim(present, s, []*Service{s})
		require.NoError(t, err)
		ip.Name, ip.ETag = path.Base(id), "1"
		ip.Properties.Address = "192.0.2.1"
		w.PublicIPs = []Resource[PublicIP]{ip}
	}
	planned := w.Balancer(s.Side, []*Service{s})
	require.Empty(t, planned.Refused)
	w.Balancers[s.Side] = planned.Wanted
	group, err := w.Security(Resource[SecurityGroup]{}, []*Service{s})
	require.NoError(t, err)
	return ip, planned.Wanted.Properties, group.Properties
}

func TestRulesFollowTheAnnotations(t *testing.T) {
	const usual = "UDP-53 Udp 53 reset=false probe=; TCP-80 Tcp 80 reset=true probe=tcp-80"
	for annotations, want := range map[string]string{
		"": usual,
		"azure-load-balancer-disable-tcp-reset=true": "UDP-53 Udp 53 reset=false probe=; " +
			"TCP-80 Tcp 80 reset=false probe=tcp-80",
		isInside + haPorts: "UDP-53 All 0 reset=true probe=udp-53",
		// These mean nothing to cloud-provider-azure either.
		haPorts: usual,
		"azure-load-balancer-mode=__auto__ azure-load-balancer-configurations=a": usual,
		"azure-pls-name=link azure-pls-create=false":                             usual,
		"azure-load-balancer-health-probe-protocol=grpc":                         usual,
	} {
		s, err := readWeb(annotations)
		require.NoError(t, err, annotations)
		_, lb, _ := serve(t, newWorld("c"), s)
		var rules []string
		for _, rule := range lb.Rules {
			p := rule.Properties
			rules = append(rules, fmt.Sprintf("%s %s %d reset=%t probe=%s",
				rule.Name, p.Protocol, p.FrontendPort, p.TCPReset, p.Probe.name()))
		}
		assert.Equal(t, want, strings.ReplaceAll(strings.Join(rules, "; "), webPrefix+"-", ""), annotations)
		assert.Equal(t, Probe{Protocol: "Tcp", Port: 30080, Interval: 5, Threshold: 2},
			lb.Probes[0].Properties, annotations)
	}
}

func TestSecurityRulesFollowTheAnnotations(t *testing.T) {
	for annotations, want := range map[string]string{
		"": "[Internet] to [192.0.2.1]",
		"azure-disable-load-balancer-nsg-rule=true": "",

		"azure-additional-public-ips=198.51.100.1,fd00::1": "[Internet] to [192.0.2.1 198.51.100.1]",

		"azure-allowed-ip-ranges=10.0.0.0/8 load-balancer-source-ranges=172.16.0.0/12": "[10.0.0.0/8 172.16.0.0/12] " +
			"to [192.0.2.1]",
	} {
		s, err := readWeb(annotations)
		require.NoError(t, err, annotations)
		_, _, security := serve(t, newWorld("c"), s)
		var openings []string
		for _, rule := range security.Rules {
			p := rule.Properties
			openings = append(openings, fmt.Sprint(p.sources(), " to ", valuesOf(p.Destination, p.Destinations)))
		}
		assert.Equal(t, want, strings.Join(slices.Compact(openings), "; "), annotations)
	}
}

func TestPublicIPsHaveTheOldCCMsNames(t *testing.T) {
	long, longest := strings.Repeat("c", 50), strings.Repeat("c", 70)
	for _, c := range []struct{ cluster, annotations, existing, want string }{
		{"c", "", "", "c-" + webPrefix},
		{"c", "azure-pip-prefix-id=" + edge, "", "c-" + webPrefix + "-edge"},
		{long, "", "", long + "-" + webPrefix[:24]},
		{long, "", long[:42] + "-" + webPrefix, long[:42] + "-" + webPrefix},
		{longest, "", "", long[:42] + "-" + webPrefix},
	} {
		s, err := readWeb(c.annotations)
		require.NoError(t, err)
		w := newWorld(c.cluster)
		if c.existing != "" {
			id := w.ID("g", "publicIPAddresses", c.existing)
			w.PublicIPs = []Resource[PublicIP]{{ID: id, Name: c.existing, ETag: "1"}}
		}
		ip, _, _ := serve(t, w, s)
		assert.Equal(t, c.want, ip.Name)
	}
}

func TestAPrefixAndIPTagsApplyToANewAddressOnly(t *testing.T) {
	const annotations = "azure-pip-prefix-id=" + edge + " azure-pip-ip-tags=RoutingPreference=Internet"
	s, _ := readWeb(annotations)
	w := newWorld("c")
	ip, _, _ := serve(t, w, s)
	assert.Equal(t, edge, ip.Properties.Prefix.ID)
	assert.Equal(t, []IPTag{{"RoutingPreference", "Internet"}}, ip.Properties.IPTags)
	serve(t, w, s)
	assert.Empty(t, s.Warnings)

	plain, _ := readWeb("")
	w = newWorld("c")
	before, _, _ := serve(t, w, plain)
	after, _, _ := serve(t, w, s)
	assert.Equal(t, before, after)
	assert.Len(t, s.Warnings, 2)
}

func TestBadAnnotationsNameTheFix(t *testing.T) {
	for annotations, fix := range map[string]string{
		"azure-pls-create=true":            "make the Service internal",
		"azure-pip-prefix-id=edge":         "resource ID",
		"azure-pip-ip-tags=Internet":       "write pairs",
		"azure-additional-public-ips=here": "write IP addresses",
	} {
		_, err := readWeb(annotations)
		assert.ErrorContains(t, err, fix, annotations)
	}
}
