package plan

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

var serviceTag = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9._-]{0,79}$`)

// access says who may reach a Service.
type access struct {
	ranges []netip.Prefix
	tags   []string
	// denyRest also shuts out the virtual network, which Azure lets in by default.
	denyRest bool
	// limited says that the Service names any source. byMistake says that only an invalid one set denyRest.
	limited, byMistake bool
}

// readAccess fails closed: a source that cannot be read admits nobody, and takes the
// default of "everybody" away all the same.
func (s *Service) readAccess(service *v1.Service, a *annotations, floating bool) {
	const (
		rangesName  = "azure-allowed-ip-ranges"
		tagsName    = "azure-allowed-service-tags"
		denyName    = "azure-deny-all-except-load-balancer-source-ranges"
		noRulesName = "azure-disable-load-balancer-nsg-rule"
	)
	var limited, invalid bool
	read := func(source string, items []string, takesTags bool) {
		most := limit.SourceRanges
		if takesTags {
			most = mostItems
		}
		if len(items) > most {
			limited, invalid = true, true
			s.warnf("%s has more than %d items, and lets nobody in. Write fewer.", source, most)
			return
		}
		for _, item := range items {
			limited, item = true, strings.TrimSpace(item)
			if cidr, err := netip.ParsePrefix(item); err == nil && cidr == cidr.Masked() && !cidr.Addr().Is4In6() {
				s.access.ranges = append(s.access.ranges, cidr)
			} else if takesTags && serviceTag.MatchString(item) {
				s.access.tags = append(s.access.tags, item)
			} else if !invalid {
				invalid = true
				s.warnf("%s holds %.80q, which is not valid, so only the other sources are let in. "+
					"Write a range by its first address, as in 203.0.113.0/24, and a service tag by its name.",
					source, item)
			}
		}
	}
	annotated := func(name string, takesTags bool) {
		if text, set := a.text(name); set {
			read("The annotation "+annotationPrefix+name, strings.SplitN(text, ",", limit.SourceRanges+1), takesTags)
		}
	}

	if len(service.Spec.LoadBalancerSourceRanges) > 0 {
		read("spec.loadBalancerSourceRanges", service.Spec.LoadBalancerSourceRanges, false)
		// cloud-provider-azure refuses this too, but joins the two annotations.
		if _, set := a.text(rangesName); set {
			a.refuse(rangesName, "spec.loadBalancerSourceRanges is set too, so keep one of them")
		}
	} else {
		// An empty annotation is not valid, as in cloud-provider-azure. It is often a template's unset variable.
		annotated("load-balancer-source-ranges", false)
	}
	annotated(rangesName, false)
	annotated(tagsName, true)
	if a.flag(noRulesName) {
		s.access = access{limited: true}
		if limited {
			s.warnf("The annotation %s%s leaves the security group to you, so it does not get the Service's sources.",
				annotationPrefix, noRulesName)
		}
		return
	}
	if !limited && s.Side == Public {
		s.access.tags = []string{"Internet"}
	}

	// A misspelt "true" is refused, but closes all the same.
	asked, _ := a.text(denyName)
	deny := (a.flag(denyName) || asked != "" && !strings.EqualFold(asked, "false")) && len(s.access.ranges) > 0
	if deny && !floating {
		a.refuse(denyName, "without a floating IP that would shut off the Nodes themselves, "+
			"so remove one of the two annotations")
	} else if deny && s.Side == Internal && slices.Contains(service.Spec.IPFamilies, v1.IPv6Protocol) {
		s.warnf("The annotation %s%s cannot shut the virtual network out of an internal IPv6 address, "+
			"which has no floating IP.", annotationPrefix, denyName)
	}
	s.access.limited = limited
	s.access.denyRest = deny || invalid && floating
	s.access.byMistake = !deny
	s.access.ranges = aggregate(s.access.ranges)
}

// DropNewTags gives up the service tags that the security group does not have yet,
// as only ARM knows which are valid. It reports whether there were any.
func (s *Service) DropNewTags(present SecurityGroup, refusal error) bool {
	kept := slices.DeleteFunc(slices.Clone(s.access.tags), func(tag string) bool {
		hasTag := func(rule Child[SecurityRule]) bool { return rule.Properties.Source == tag }
		return s.access.limited && !slices.ContainsFunc(present.Rules, hasTag)
	})
	if len(kept) == len(s.access.tags) {
		return false
	}
	s.access.tags = kept
	s.warnf("The new tags in the annotation %sazure-allowed-service-tags let nobody in: %v", annotationPrefix, refusal)
	return true
}

// sources returns the sources of each rule for a family: one for each tag, and one for all ranges.
func (a access) sources(v6 bool) (sources [][]string) {
	for _, tag := range a.tags {
		sources = append(sources, []string{tag})
	}
	var ranges []string
	for _, cidr := range a.ranges {
		if cidr.Addr().Is6() == v6 {
			ranges = append(ranges, cidr.String())
		}
	}
	if ranges != nil {
		sources = append(sources, ranges)
	}
	return sources
}

// aggregate returns the fewest ranges that cover the same addresses. ARM refuses
// ranges that overlap, and a rule's name depends on their form.
func aggregate(ranges []netip.Prefix) (fewest []netip.Prefix) {
	parent := func(p netip.Prefix) netip.Prefix { return netip.PrefixFrom(p.Addr(), p.Bits()-1).Masked() }
	for _, cidr := range slices.SortedFunc(slices.Values(ranges), netip.Prefix.Compare) {
		if len(fewest) > 0 && fewest[len(fewest)-1].Overlaps(cidr) {
			continue
		}
		for len(fewest) > 0 && cidr.Bits() > 0 && parent(fewest[len(fewest)-1]) == parent(cidr) {
			fewest, cidr = fewest[:len(fewest)-1], parent(cidr)
		}
		fewest = append(fewest, cidr)
	}
	return fewest
}
