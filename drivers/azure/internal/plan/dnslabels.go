package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// withDNSLabel returns a public IP with the label that a Service asks for. A public IP that is ours also gets a tag
// that names that Service. others holds all Services that are being served.
func withDNSLabel(ip Resource[PublicIP], s *Service, others []*Service, ours bool) (Resource[PublicIP], error) {
	if s.dnsLabel == nil {
		return ip, nil
	}

	holder := tagValue(ip.Tags, dnsTags...)
	setsLabel := func(other *Service) bool { return other.dnsLabel != nil && other.familyOn(ip.ID) != nil }
	if first := slices.IndexFunc(others, setsLabel); holder == "" && first >= 0 {
		holder = others[first].name
	}
	stillHolds := func(other *Service) bool { return other.name == holder && other.dnsLabel != nil }
	switch {
	case strings.EqualFold(ip.Properties.DNS.Label, *s.dnsLabel):
	case holder != "" && holder != s.name && slices.ContainsFunc(others, stillHolds):
		return ip, fmt.Errorf("the Service %s sets the DNS label of this shared address; "+
			"remove the annotation %sazure-dns-label-name from one of them", holder, annotationPrefix)
	default:
		ip.Properties.DNS.Label = *s.dnsLabel
		if ours {
			dropTags(ip.Tags, dnsTags...)
			if *s.dnsLabel != "" {
				ip.Tags[dnsTags[0]] = s.name
			}
		}
	}
	return ip, nil
}

// FormerLabelHolders returns the IDs of the public IPs that must give up the DNS label which a Service asks
// for. They are its own, or those of an earlier Service of its name. It fails if any other has the label.
func (w *World) FormerLabelHolders(s *Service) (ids []string, _ error) {
	if s.dnsLabel == nil || *s.dnsLabel == "" {
		return nil, nil
	}
	for _, ip := range w.PublicIPs {
		// One name may have a record of each family.
		takesItsPlace := slices.ContainsFunc(s.families, func(h *familyConfig) bool {
			return h.publicIP != "" && h.v6 == (ip.Properties.Version == "IPv6") && !(Ref{ID: ip.ID}).Is(h.publicIP)
		})
		switch {
		case !takesItsPlace || !strings.EqualFold(ip.Properties.DNS.Label, *s.dnsLabel):
		case ip.Location != "" && w.Location != "" && !strings.EqualFold(ip.Location, w.Location):
		case slices.Equal(w.owningServices(ip), []string{s.name}) && !w.isAttachedElsewhere(ip):
			ids = append(ids, ip.ID)
		default:
			return nil, fmt.Errorf("the public IP %q has the DNS label %q; remove it there, "+
				"or choose another in the annotation %sazure-dns-label-name", ip.Name, *s.dnsLabel, annotationPrefix)
		}
	}
	return ids, nil
}

// WithoutDNSLabel returns a public IP that has given up its label.
func WithoutDNSLabel(ip Resource[PublicIP]) Resource[PublicIP] {
	ip.Properties.DNS.Label, ip.Tags = "", maps.Clone(ip.Tags)
	dropTags(ip.Tags, dnsTags...)
	return ip
}
