package plan

import (
	"regexp"
	"strings"
)

var (
	resourceName = regexp.MustCompile(`^[\p{L}\p{N}_(][\p{L}\p{N}_.()-]*$`)
	groupInID    = regexp.MustCompile(`(?i)^/subscriptions/[^/]+/resourceGroups/([^/]+)`)
	// These two match the ID of an IP configuration, in lower case.
	onInstance = regexp.MustCompile(`^((.+/virtualmachinescalesets/[^/]+)/virtualmachines/[^/]+)` +
		`/networkinterfaces/[^/]+/ipconfigurations/[^/]+$`)
	onNIC = regexp.MustCompile(`^(.+/providers/[^/]+/networkinterfaces/[^/]+)/ipconfigurations/[^/]+$`)
)

// ValidName reports whether the name of a resource or a resource group can stand in an ID.
func ValidName(name string) bool { return len(name) <= 256 && resourceName.MatchString(name) }

// GroupID returns the ID of a resource group.
func GroupID(subscription, group string) string {
	return "/subscriptions/" + subscription + "/resourceGroups/" + group
}

// GroupOf returns the resource group in an ID, in lower case. It returns "" if the text is no ID.
func GroupOf(id string) string {
	if parts := groupInID.FindStringSubmatch(id); parts != nil {
		return strings.ToLower(parts[1])
	}
	return ""
}

// Holder returns the ID of the resource that is written to move an IP configuration. That is its NIC,
// or its Uniform instance, for which the ID of the scale set is returned too. Both are in lower case.
func Holder(configuration string) (holder, set string) {
	id := strings.ToLower(configuration)
	if parts := onInstance.FindStringSubmatch(id); parts != nil {
		return parts[1], parts[2]
	}
	if parts := onNIC.FindStringSubmatch(id); parts != nil {
		return parts[1], ""
	}
	return "", ""
}
