package plan

import (
	"maps"
	"slices"
	"strings"
)

// These tags say whose a public IP is. Each list has the present name, and then the older one.
var (
	serviceTags = []string{"k8s-azure-service", "service"}
	clusterTags = []string{"k8s-azure-cluster-name", "kubernetes-cluster-name"}
	dnsTags     = []string{"k8s-azure-dns-label-service", "kubernetes-dns-label-service"}

	ownershipTags = slices.Concat(serviceTags, clusterTags, dnsTags)
)

func isOwnershipTag(key string) bool {
	key = strings.ToLower(key)
	return slices.Contains(ownershipTags, key) || strings.HasPrefix(key, ownerTagPrefix)
}

// ParseTags reads `a=b,c=d`, within ARM's limits. It takes fewer tags than ARM does, to leave room for ours.
func ParseTags(text string) (map[string]string, bool) {
	tags := map[string]string{}
	for pair := range strings.SplitSeq(text, ",") {
		key, value, found := strings.Cut(pair, "=")
		key = strings.TrimSpace(key)
		if found && key != "" && len(key) <= 512 && len(value) <= 256 && !strings.ContainsAny(key, `<>%&\?/`) {
			tags[key] = strings.TrimSpace(value)
		} else if strings.TrimSpace(pair) != "" {
			return nil, false
		}
	}
	return tags, len(tags) <= 40
}

// serviceTagsOf returns those of serviceTags that can name Services among these tags. Users call tags of their
// own "Service", so the older name counts only as cloud-provider-azure spelt it, and with a namespace in its value.
func serviceTagsOf(tags map[string]string) []string {
	if strings.Contains(tags[serviceTags[1]], "/") {
		return serviceTags
	}
	return serviceTags[:1]
}

// tagKey returns the first of the names that the tags have, as they spell it, else the first name.
func tagKey(tags map[string]string, names ...string) string {
	for _, name := range names {
		for key, value := range tags {
			if strings.EqualFold(key, name) && (value != "" || len(names) == 1) {
				return key
			}
		}
	}
	return names[0]
}

func tagValue(tags map[string]string, names ...string) string { return tags[tagKey(tags, names...)] }

func dropTags(tags map[string]string, names ...string) {
	for _, name := range names {
		delete(tags, tagKey(tags, name))
	}
}

// taggedIfConfigured is tagged for a resource that others tag too. As in
// cloud-provider-azure, systemTags removes nothing from it unless tags are configured.
func (c Config) taggedIfConfigured(present map[string]string) map[string]string {
	if len(c.Tags) == 0 {
		return present
	}
	return c.tagged(present)
}

// tagged returns the tags with the configured ones and then the extra ones set.
func (c Config) tagged(present map[string]string, extra ...map[string]string) map[string]string {
	tags := map[string]string{}
	maps.Copy(tags, present)
	kept := slices.Concat(serviceTagsOf(tags), clusterTags, dnsTags, []string{linkOwnerTag})
	for _, wanted := range append([]map[string]string{c.Tags}, extra...) {
		for key, value := range wanted {
			kept = append(kept, key)
			if !strings.EqualFold(tagValue(tags, key), value) {
				tags[tagKey(tags, key)] = value
			}
		}
	}
	maps.DeleteFunc(tags, func(key, _ string) bool {
		startsKey := func(start string) bool { return strings.HasPrefix(strings.ToLower(key), strings.ToLower(start)) }
		isNamed := slices.ContainsFunc(kept, func(name string) bool { return strings.EqualFold(name, key) })
		stays := isNamed || startsKey(ownerTagPrefix) || slices.ContainsFunc(c.KeptTags, startsKey)
		return c.KeptTags != nil && !stays
	})
	return tags
}
