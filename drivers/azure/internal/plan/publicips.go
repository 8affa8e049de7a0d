package plan

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// anyPrefix finds the prefix of any Service in a name.
var anyPrefix = regexp.MustCompile(`a[0-9a-f]{31}`)

// Choose gives each family of a public Service its public IP, which may not exist yet.
func (w *World) Choose(s *Service) (err error) {
	if s.Side == Internal {
		return nil
	}
	for _, h := range s.families {
		if h.publicIP, err = w.choose(s, h); err != nil {
			return err
		}
		if ip, exists := w.publicIP(h.publicIP); exists {
			s.checkFixedProperties(h, ip)
		}
	}
	return nil
}

// checkFixedProperties warns of properties that only a new public IP could have. cloud-provider-azure
// makes a new one, and so changes the Service's address.
func (s *Service) checkFixedProperties(h *familyConfig, ip Resource[PublicIP]) {
	const format = "The public IP %s stays as it is, as the annotation %s%s applies only to a new one. " +
		"Create the Service anew to have another address."
	if h.ipPrefix != "" && !ip.Properties.Prefix.Is(h.ipPrefix) {
		s.warnf(format, ip.Name, annotationPrefix, "azure-pip-prefix-id")
	}
	if s.ipTags != nil && !sets.New(s.ipTags...).Equal(sets.New(ip.Properties.IPTags...)) {
		s.warnf(format, ip.Name, annotationPrefix, "azure-pip-ip-tags")
	}
}

func (w *World) choose(s *Service, h *familyConfig) (string, error) {
	find := func(fits func(Resource[PublicIP]) bool) (string, bool) {
		for _, ip := range w.PublicIPs {
			if (ip.Properties.Version == "IPv6") == h.v6 && fits(ip) && GroupOf(ip.ID) == strings.ToLower(s.Group) {
				return ip.ID, true
			}
		}
		return "", false
	}
	if h.ipName != "" || h.ip.IsValid() {
		asked, source := h.ipName, "the annotation "+annotationPrefix+"azure-pip-name"
		if asked == "" {
			asked = h.ip.String()
			source = "spec.loadBalancerIP or the annotation " + annotationPrefix +
				"azure-load-balancer-" + strings.ToLower(version(h.v6))
		}
		if id, found := find(func(ip Resource[PublicIP]) bool {
			address, _ := netip.ParseAddr(ip.Properties.Address)
			return strings.EqualFold(ip.Name, asked) || address.String() == asked
		}); found {
			return id, nil
		}
		return "", fmt.Errorf("%s asks for %q, but resource group %q has no such public %s address; "+
			"create it, or name its group in the annotation %sazure-load-balancer-resource-group",
			source, asked, s.Group, version(h.v6), annotationPrefix)
	}

	// An address that was made for the Service stays, whatever it is called.
	if id, found := find(func(ip Resource[PublicIP]) bool {
		madeFor := anyPrefix.FindString(ip.Name)
		isItsOwn := madeFor == s.prefix || madeFor == "" && slices.Contains(w.owningServices(ip), s.name)
		isOnIt := func(f Child[Frontend]) bool { return s.owns(f.Name) && f.Properties.PublicIP.Is(ip.ID) }
		return isItsOwn && slices.ContainsFunc(w.Balancers[Public].Properties.Frontends, isOnIt)
	}); found {
		return id, nil
	}
	base := w.usualIP(s, h.ipPrefix)
	if _, exists := w.publicIP(w.shortenedIP(s) + h.suffix); exists {
		base = w.shortenedIP(s)
	}
	// The usual name is taken where an IPv6 Service has since gained IPv4.
	for _, id := range []string{base + h.suffix, base + "-" + version(h.v6)} {
		if ip, exists := w.publicIP(id); !exists {
			return id, w.canCreate()
		} else if (ip.Properties.Version == "IPv6") == h.v6 {
			return ip.ID, nil
		}
	}
	return "", errors.New("a public IP of another family has the name of this Service's; delete that one")
}

// usualIP returns the ID that cloud-provider-azure gives a Service's public IP. A long cluster name cuts
// off the end of the Service's UID. If too little of that would be left, shortenedIP is used.
func (w *World) usualIP(s *Service, ipPrefix string) string {
	const leastOfPrefix = 9
	if len(w.Cluster)+len("-")+leastOfPrefix > longestName {
		return w.shortenedIP(s)
	}
	name := w.Cluster + "-" + s.prefix
	if ipPrefix != "" {
		name += "-" + path.Base(ipPrefix)
	}
	return w.ID(s.Group, "publicIPAddresses", truncate(name, longestName))
}

// shortenedIP returns an ID with the whole of the Service's prefix, and as much of the cluster name as fits.
// The first release of hyperccm named every public IP so.
func (w *World) shortenedIP(s *Service) string {
	return w.ID(s.Group, "publicIPAddresses", truncate(w.Cluster, longestName-len(s.prefix)-1)+"-"+s.prefix)
}

// Unlisted returns the IDs of the public IPs that a Service may have, and that the
// lists lack. A list may lag, and an address must not be left behind for that.
func (w *World) Unlisted(s *Service) (ids []string) {
	for _, frontend := range w.frontendsOf(Public, s) {
		ids = append(ids, frontend.Properties.PublicIP.ID)
	}
	if s.Leaving && s.Groups.Has(strings.ToLower(s.Group)) && ids == nil {
		for _, id := range slices.Compact([]string{w.usualIP(s, ""), w.shortenedIP(s)}) {
			ids = append(ids, id, id+"-IPv6")
		}
	}
	return slices.DeleteFunc(ids, func(id string) bool {
		_, listed := w.publicIP(id)
		return listed || id == ""
	})
}

// NoteFirst returns the value of GroupsAnnotation that a Service must have before an address is made for
// it, or "". Without the note, the address would be lost if the Service then named another group.
func (w *World) NoteFirst(s *Service) string {
	group := strings.ToLower(s.Group)
	isNew := func(id string) bool {
		_, exists := w.publicIP(id)
		return !exists
	}
	if s.Groups.Has(group) || !slices.ContainsFunc(s.PublicIPs(), isNew) {
		return ""
	}
	return strings.Join(sets.List(s.Groups.Clone().Insert(group).Delete(strings.ToLower(w.Group))), ",")
}

// PublicIPs returns the IDs that Choose gave the Service.
func (s *Service) PublicIPs() (ids []string) {
	for _, h := range s.families {
		if h.publicIP != "" {
			ids = append(ids, h.publicIP)
		}
	}
	return ids
}

func (s *Service) familyOn(id string) *familyConfig {
	if i := slices.IndexFunc(s.families, func(h *familyConfig) bool { return Ref{ID: h.publicIP}.Is(id) }); i >= 0 {
		return s.families[i]
	}
	return nil
}

// owningServices returns the Services that a public IP of this cluster is tagged for. A public IP
// with none belongs to a user, or to another cluster.
func (w *World) owningServices(ip Resource[PublicIP]) []string {
	if w.isOtherClusters(ip) {
		return nil
	}
	names := tagValue(ip.Tags, serviceTagsOf(ip.Tags)...)
	return strings.FieldsFunc(names, func(r rune) bool { return r == ',' || r == ' ' })
}

func (w *World) isOtherClusters(ip Resource[PublicIP]) bool {
	cluster := tagValue(ip.Tags, clusterTags...)
	return cluster != "" && !strings.EqualFold(cluster, w.Cluster) || w.Owner.IsForeign(w.markOf(ip.Tags))
}

// Claim returns a public IP as it should be for a Service that Choose gave it to. others holds
// all Services that are being served.
func (w *World) Claim(present Resource[PublicIP], s *Service, others []*Service) (Resource[PublicIP], error) {
	ip, h := present, s.familyOn(present.ID)
	owningServices := w.owningServices(ip)
	if !ip.Exists() {
		if h.ipName != "" || h.ip.IsValid() {
			return present, errors.New("the public IP that the Service asks for is gone; create it again")
		}
		ip.Location, ip.Zones = w.Location, w.Zones
		ip.SKU = standard
		ip.Properties = PublicIP{
			Allocation: "Static", Version: version(h.v6), Prefix: Ref{ID: h.ipPrefix}, IPTags: s.ipTags,
		}
		ip.Tags = map[string]string{clusterTags[0]: w.Cluster}
	}
	ours := !ip.Exists() || len(owningServices) > 0
	if ours {
		// Those who share an address must agree on its tags, or each would undo the other's.
		var extra []map[string]string
		for _, other := range others {
			if other.familyOn(ip.ID) != nil {
				extra = append(extra, other.tags)
			}
		}
		ip.Tags = w.marked(w.tagged(ip.Tags, extra...))
		if !slices.Contains(owningServices, s.name) {
			ip.Tags[tagKey(ip.Tags, serviceTagsOf(ip.Tags)...)] = strings.Join(append(owningServices, s.name), ",")
		}
	}
	return withDNSLabel(ip, s, others, ours)
}

// Holds reports whether a public IP is tagged for a Service that no longer wants it.
func (w *World) Holds(ip Resource[PublicIP], s *Service) bool {
	return slices.Contains(w.owningServices(ip), s.name) && s.familyOn(ip.ID) == nil
}

// Release returns a public IP without the tags of a Service that has let go of it, and whether
// it is to be deleted. A public IP that a user made is never deleted.
func (w *World) Release(present Resource[PublicIP], s *Service) (ip Resource[PublicIP], unwanted bool) {
	ip = present
	if !w.Holds(ip, s) {
		return ip, false
	}
	owningServices := slices.DeleteFunc(w.owningServices(ip), func(name string) bool { return name == s.name })
	if len(owningServices) == 0 && !w.inUse(ip) {
		return ip, true
	}
	ip.Tags = maps.Clone(ip.Tags)
	dropTags(ip.Tags, serviceTagsOf(ip.Tags)...)
	if len(owningServices) > 0 {
		ip.Tags[serviceTags[0]] = strings.Join(owningServices, ",")
	} else {
		dropTags(ip.Tags, w.ownerTag())
	}
	if tagValue(ip.Tags, dnsTags...) == s.name {
		dropTags(ip.Tags, dnsTags...)
	}
	return ip, false
}

// inUse reports whether anything is attached to a public IP. It looks for our frontend on the load
// balancer itself, as a public IP is slow to show that its frontend is gone.
func (w *World) inUse(ip Resource[PublicIP]) bool {
	isOnIt := func(f Child[Frontend]) bool { return f.Properties.PublicIP.Is(ip.ID) }
	return w.isAttachedElsewhere(ip) || slices.ContainsFunc(w.Balancers[Public].Properties.Frontends, isOnIt)
}

func (w *World) isAttachedElsewhere(ip Resource[PublicIP]) bool {
	user, ours := strings.ToLower(ip.Properties.UsedBy.ID), strings.ToLower(w.BalancerID(Public))+"/"
	return ip.Properties.NATGateway.ID != "" || user != "" && !strings.HasPrefix(user, ours)
}

// GroupsNote returns the value of GroupsAnnotation.
func (w *World) GroupsNote(s *Service) string {
	groups := sets.New[string]()
	for _, ip := range w.PublicIPs {
		if slices.Contains(w.owningServices(ip), s.name) {
			groups.Insert(GroupOf(ip.ID))
		}
	}
	return strings.Join(sets.List(groups.Delete(strings.ToLower(w.Group))), ",")
}
