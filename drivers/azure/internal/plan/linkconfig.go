package plan

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// LinkGroupAnnotation is ours, and a stored format: the resource group of a Service's Private Link
// service. It leads to that service once the Service no longer asks for one.
const LinkGroupAnnotation = "hyperccm.io/private-link-group"

const (
	linkCreate    = "azure-pls-create"
	linkGroup     = "azure-pls-resource-group"
	linkName      = "azure-pls-name"
	linkSubnet    = "azure-pls-ip-configuration-subnet"
	linkCount     = "azure-pls-ip-configuration-ip-address-count"
	linkAddresses = "azure-pls-ip-configuration-ip-address"
	linkFQDNs     = "azure-pls-fqdns"
	linkProxy     = "azure-pls-proxy-protocol"
	linkVisible   = "azure-pls-visibility"
	linkApproved  = "azure-pls-auto-approval"

	// These are Azure's limits.
	mostLinkAddresses, mostSubscriptions = 8, 100
)

var (
	linkSettings = []string{
		linkName, linkSubnet, linkCount, linkAddresses, linkFQDNs, linkProxy, linkVisible, linkApproved,
	}
	networkName       = regexp.MustCompile(`^\w([\w.-]{0,78}\w)?$`)
	hostName          = regexp.MustCompile(`^[\w*.-]{1,253}$`)
	dottedQuad        = regexp.MustCompile(`^[\d.]+$`)
	subscriptionOrAll = regexp.MustCompile(`(?i)^(\*|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})$`)
)

// linkConfig is the Private Link service that a Service asks for.
type linkConfig struct {
	// name and subnet are empty for the defaults.
	name, subnet string
	count        int
	// static are the addresses that are asked for, the primary one first.
	static                   []string
	fqdns, visible, approved []string
	proxyProtocol            bool
	// hasSettings says that the Service asks for more than that there be one.
	hasSettings bool
}

func (s *Service) readLink(a *annotations, floating bool) {
	if !a.flag(linkCreate) {
		value, _ := a.text(linkCreate)
		s.dropsLink = value == "" || strings.EqualFold(value, "false")
		return
	}
	const subscriptions = "IDs of subscriptions, or *"
	link := &linkConfig{
		name:          a.matching(linkName, networkName, "write up to 80 letters, digits, dots and dashes"),
		subnet:        cmp.Or(a.matching(linkSubnet, resourceName, "write the name of a subnet"), s.subnet),
		count:         int(a.number(linkCount, 1, 1, mostLinkAddresses)),
		fqdns:         a.words(linkFQDNs, mostItems, hostName, "host names"),
		visible:       a.words(linkVisible, mostSubscriptions, subscriptionOrAll, subscriptions),
		approved:      a.words(linkApproved, mostSubscriptions, subscriptionOrAll, subscriptions),
		proxyProtocol: a.flag(linkProxy),
	}
	a.matching(linkGroup, resourceName, "write the name of a resource group")
	if slices.Contains(link.visible, "*") {
		link.visible = []string{"*"}
	}
	for _, word := range a.words(linkAddresses, mostLinkAddresses, dottedQuad, "IPv4 addresses") {
		if _, err := netip.ParseAddr(word); err != nil || slices.Contains(link.static, word) {
			a.refuse(linkAddresses, "write IPv4 addresses that differ, joined by spaces")
		}
		link.static = append(link.static, word)
	}
	link.hasSettings = slices.ContainsFunc(linkSettings, func(name string) bool {
		_, set := a.text(name)
		return set
	})

	switch {
	case len(link.static) > link.count:
		a.refuse(linkAddresses, "raise the annotation "+annotationPrefix+linkCount+" to the number of addresses")
	case s.Side == Public && floating:
		a.refuse(linkCreate, "make the Service internal, "+
			"or set the annotation "+annotationPrefix+"azure-disable-load-balancer-floating-ip")
	case !slices.Contains(s.object.Spec.IPFamilies, v1.IPv4Protocol):
		a.refuse(linkCreate, "give the Service an IPv4 address, as a Private Link service has no IPv6")
	}
	s.link = link
}

// AsksForLink reports whether the Service asks for a Private Link service.
func (s *Service) AsksForLink() bool { return s.link != nil }

// askedLinkGroup returns the resource group for a Service's Private Link service, in lower case.
func (c Config) askedLinkGroup(s *Service) string {
	asked := strings.TrimSpace(s.object.Annotations[annotationPrefix+linkGroup])
	if !ValidName(asked) {
		asked = c.LinkGroup
	}
	return strings.ToLower(asked)
}

// notedLinkGroup returns the value of LinkGroupAnnotation, or "".
func (s *Service) notedLinkGroup() string {
	if noted := s.object.Annotations[LinkGroupAnnotation]; ValidName(noted) {
		return strings.ToLower(noted)
	}
	return ""
}

// MayHaveLink reports whether the Service asks for a Private Link service, or has had one from hyperccm.
func (s *Service) MayHaveLink() bool { return s.link != nil || s.notedLinkGroup() != "" }

// LinkGroups returns the resource groups in which a Service's Private Link service can be.
func (c Config) LinkGroups(s *Service) []string {
	asked := c.askedLinkGroup(s)
	return slices.Compact([]string{asked, cmp.Or(s.notedLinkGroup(), asked)})
}
