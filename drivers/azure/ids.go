package azure

import (
	"regexp"
	"strings"

	"github.com/hyperccm/hyperccm/core"
)

const (
	providerIDPrefix = "azure://"

	managedLabel = "kubernetes.azure.com/managed"

	namePattern = `[\p{L}\p{N}_(][\p{L}\p{N}_.()-]*`
)

var (
	groupPattern = regexp.MustCompile(`^` + namePattern + `$`)
	// resourcePattern splits any ID of a group's resource into: the start, the
	// subscription, the group, and the rest from /providers on.
	resourcePattern = regexp.MustCompile(`(?i)^(/subscriptions/([0-9a-f-]{36})/resourceGroups/)(` + namePattern + `)(/providers/.+)$`)
	// vmPattern finds in that rest a VM's name, or a scale set's and an instance ID.
	vmPattern = regexp.MustCompile(`(?i)^/providers/Microsoft\.Compute/(?:virtualMachines/(` + namePattern + `)|` +
		`virtualMachineScaleSets/(` + namePattern + `)/virtualMachines/(?:` + namePattern + `_)?([0-9]+))$`)
)

// scopeOf includes the subscription, so that a change of it shows against a Node's record.
func scopeOf(subscription, group string) core.Scope {
	return core.Scope(strings.ToLower(subscription + "/" + group))
}

// refOf reads the ARM ID of a VM. Its Ref's ID is the name or, in a Uniform scale
// set, `<set>/<instance ID>`. ARM spells one ID in several ways.
func refOf(id string) (core.Ref, bool) {
	resource := resourcePattern.FindStringSubmatch(id)
	if resource == nil {
		return core.Ref{}, false
	}
	vm := vmPattern.FindStringSubmatch(resource[4])
	if vm == nil {
		return core.Ref{}, false
	}
	name := vm[1]
	if name == "" {
		name = vm[2] + "/" + vm[3]
	}
	return core.Ref{Scope: scopeOf(resource[2], resource[3]), ID: strings.ToLower(name)}, true
}

// belowProvider returns the end of an ID or a collection's path, from the kind of resource on.
func belowProvider(id string) string {
	_, rest, _ := strings.Cut(id, "/providers/")
	_, rest, _ = strings.Cut(rest, "/")
	return rest
}

// providerIDOf lower-cases only the group, as Cluster API needs the very same text.
func providerIDOf(id string) string {
	resource := resourcePattern.FindStringSubmatch(id)
	return providerIDPrefix + resource[1] + strings.ToLower(resource[3]) + resource[4]
}
