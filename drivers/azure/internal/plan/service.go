package plan

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	cloudprovider "k8s.io/cloud-provider"
)

// Service is what one Service asks for. One that is leaving asks for nothing.
type Service struct {
	UID     types.UID
	Leaving bool
	Side    Side
	// Group is the resource group for its public IPs. Groups are those in which it may have some from before.
	Group  string
	Groups sets.Set[string]
	// Additional are further addresses that lead to it, such as a global load balancer's.
	Additional []netip.Addr
	// Warnings do not stop the work.
	Warnings []string

	object *v1.Service
	// isFormer marks a stand-in for what a replaced cluster has left behind.
	isFormer bool
	// name is namespace/name, and prefix starts the name of each child that it owns.
	name, prefix string
	subnet       string
	// dnsLabel is nil to leave the label as it is.
	dnsLabel *string
	tags     map[string]string
	// ipTags is nil if the Service says nothing about them.
	ipTags        []IPTag
	access        access
	asksForFormer bool
	families      []*familyConfig
	// link is nil unless the Service asks for a Private Link service. dropsLink says that it surely asks for none.
	link      *linkConfig
	dropsLink bool

	// addresses and nodePorts are those that the Service has or has had. Its security rules may name them.
	addresses sets.Set[string]
	nodePorts sets.Set[string]
}

// familyConfig is a Service in one IP family.
type familyConfig struct {
	v6 bool
	// suffix ends the names of its children.
	suffix string
	// ip and ipName are what the Service asked for, if anything.
	ip     netip.Addr
	ipName string
	// former is the private address to ask for again, where its frontend has been lost.
	former netip.Addr
	// ipPrefix is the ID of the prefix that a new public IP is to come from, if any.
	ipPrefix string
	// publicIP is the ID that Choose gave it.
	publicIP string

	floating bool
	// In rules, Probe.ID holds only the probe's name, until the rule is put on a load balancer.
	rules  []Child[Rule]
	probes []Child[Probe]
	// ports are the ports at which traffic reaches a Node, by the protocol as a security rule spells it.
	ports map[string][]string
}

// ReadLeaving reads a Service that gives up its load balancer. No annotation can stand in the way of that.
func ReadLeaving(service *v1.Service, config Config) *Service {
	s := identify(service, config, &annotations{all: service.Annotations})
	s.Leaving, s.dropsLink = true, true
	return s
}

// Read reads a Service, and says all that is wrong with it. It returns the Service even with an
// error, so that the caller can close what the Service no longer asks for.
func Read(service *v1.Service, config Config) (*Service, error) {
	a := &annotations{all: service.Annotations}
	s := identify(service, config, a)
	s.Side = a.side()
	if s.Side == Internal {
		s.subnet = a.matching("azure-load-balancer-internal-subnet", resourceName, "write the name of a subnet")
	}
	if _, set := a.text("azure-dns-label-name"); set {
		const fix = "write 3 to 63 letters, digits and dashes, starting with a letter"
		s.dnsLabel = new(strings.ToLower(a.matching("azure-dns-label-name", dnsLabel, fix)))
	}
	text, _ := a.text("azure-pip-tags")
	var ok bool
	s.tags, ok = ParseTags(text)
	if !ok || slices.ContainsFunc(slices.Collect(maps.Keys(s.tags)), isOwnershipTag) {
		a.refuse("azure-pip-tags", "write up to 40 pairs such as a=b,c=d, "+
			"with none of <>%&\\?/ in a name, and no tag that says who owns the address")
	}

	s.readIPTags(a)
	s.readAdditional(a)

	floating := !a.flag("azure-disable-load-balancer-floating-ip")
	s.readAccess(service, a, floating)
	s.readLink(a, floating)
	for _, family := range service.Spec.IPFamilies {
		h := &familyConfig{v6: family == v1.IPv6Protocol}
		// An internal load balancer has no floating IPv6.
		h.floating = floating && (s.Side == Public || !h.v6)
		if h.v6 && len(service.Spec.IPFamilies) > 1 {
			h.suffix = "-IPv6"
		}
		h.readAddress(service, a)
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			if ip, err := netip.ParseAddr(ingress.IP); err == nil && ip.Is6() == h.v6 && !h.former.IsValid() {
				h.former = ip
			}
		}
		s.readPorts(service, a, config, h)
		s.families = append(s.families, h)
	}
	return s, a.err()
}

func identify(service *v1.Service, config Config, a *annotations) *Service {
	group := a.matching("azure-load-balancer-resource-group", resourceName, "write the name of a resource group")
	s := &Service{
		UID:       service.UID,
		Group:     cmp.Or(group, config.Group),
		Groups:    sets.New(strings.ToLower(config.Group)),
		object:    service,
		name:      service.Namespace + "/" + service.Name,
		prefix:    cloudprovider.DefaultLoadBalancerName(service),
		addresses: sets.New[string](),
		nodePorts: sets.New[string](),
	}
	noted := strings.SplitN(service.Annotations[GroupsAnnotation], ",", mostItems+1)
	// Each group costs a list, for which all Services wait. hyperccm never notes this many, so someone else has.
	if len(noted) > mostItems {
		s.warnf("The annotation %s lists more than %d groups, and is ignored. Leave it to hyperccm.",
			GroupsAnnotation, mostItems)
		noted = nil
	}
	for _, group := range noted {
		if ValidName(group) {
			s.Groups.Insert(strings.ToLower(group))
		}
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		s.addresses.Insert(ingress.IP)
	}
	return s
}

func (h *familyConfig) readAddress(service *v1.Service, a *annotations) {
	name := "azure-load-balancer-" + strings.ToLower(version(h.v6))
	if text, _ := a.text(name); text != "" {
		h.ip, _ = netip.ParseAddr(text)
		if !h.ip.IsValid() || h.ip.Is6() != h.v6 {
			a.refuse(name, "write one "+version(h.v6)+" address")
		}
	} else if text := strings.TrimSpace(service.Spec.LoadBalancerIP); text != "" {
		if ip, err := netip.ParseAddr(text); err != nil {
			a.faultf("spec.loadBalancerIP is %.80q; write one IP address", text)
		} else if ip.Is6() == h.v6 {
			h.ip = ip
		}
	}

	h.ipName = a.matching(h.annotation(a, "azure-pip-name"), resourceName, "write the name of a public IP")
	h.ipPrefix = a.matching(h.annotation(a, "azure-pip-prefix-id"), prefixID,
		"write the resource ID of a public IP prefix")
}

// annotation returns the name that an annotation has for this family. An IPv6-only Service may use either.
func (h *familyConfig) annotation(a *annotations, name string) string {
	switch {
	case h.v6 && h.suffix == "":
		return a.first(name+"-ipv6", name)
	case h.v6:
		return name + "-ipv6"
	}
	return name
}

func (s *Service) readIPTags(a *annotations) {
	const name = "azure-pip-ip-tags"
	if _, set := a.text(name); set {
		s.ipTags = []IPTag{}
	}
	for _, pair := range a.list(name) {
		if kind, tag, found := strings.Cut(pair, "="); found {
			s.ipTags = append(s.ipTags, IPTag{Type: strings.TrimSpace(kind), Tag: strings.TrimSpace(tag)})
		} else {
			a.refuse(name, "write pairs such as RoutingPreference=Internet")
		}
	}
}

func (s *Service) readAdditional(a *annotations) {
	const name = "azure-additional-public-ips"
	for _, item := range a.list(name) {
		if ip, err := netip.ParseAddr(item); err == nil && ip.Zone() == "" {
			s.Additional = append(s.Additional, ip)
		} else {
			a.refuse(name, "write IP addresses, joined by commas")
		}
	}
}

// hadInStatus reports whether the Service's status has an address. The Service's author cannot write the status.
func (s *Service) hadInStatus(ip netip.Addr) bool {
	return slices.ContainsFunc(s.object.Status.LoadBalancer.Ingress, func(ingress v1.LoadBalancerIngress) bool {
		return ingress.IP == ip.String()
	})
}

func (s *Service) owns(name string) bool { return strings.HasPrefix(strings.ToLower(name), s.prefix) }

// ownerOf returns the Service that owns a child, or nil.
func ownerOf(services []*Service, name string) *Service {
	if i := slices.IndexFunc(services, func(s *Service) bool { return s.owns(name) }); i >= 0 {
		return services[i]
	}
	return nil
}

func (s *Service) warnf(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(s.Warnings, warning) {
		s.Warnings = append(s.Warnings, warning)
	}
}

// longestName leaves room, within ARM's 80 characters, for the suffix of a family.
const longestName = 75

func truncate(text string, length int) string { return text[:min(len(text), length)] }

// childName joins the Service's prefix, as much of its subnet's name as fits, and the end.
func (s *Service) childName(end string) string {
	if s.subnet == "" {
		return s.prefix + end
	}
	name := strings.ToValidUTF8(truncate(s.prefix+"-"+s.subnet, longestName-len(end)), "") + end
	if strings.HasSuffix(name, "-") || strings.HasSuffix(name, ".") { // ARM refuses such a name.
		name = name[:len(name)-1] + "_"
	}
	return name
}
