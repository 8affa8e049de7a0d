package azure

import (
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/google/uuid"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
)

const (
	providerIDPrefix = "azure://"

	managedLabel = "kubernetes.azure.com/managed"

	namePattern = `[\p{L}\p{N}_(][\p{L}\p{N}_.()-]*`
)

var (
	// validName fits the name of a resource group, a VM or a scale set.
	validName = regexp.MustCompile(`^` + namePattern + `$`)
	// instanceName finds the instance ID of a Uniform instance, which may follow its set's name.
	instanceName = regexp.MustCompile(`^(?:` + namePattern + `_)?([0-9]+)$`)

	vmTypes       = inGroup("virtualMachines")
	instanceTypes = inGroup("virtualMachineScaleSets", "virtualMachineScaleSets/virtualMachines")
)

// inGroup returns the types of a Compute resource and of all its parents, from the top down.
func inGroup(names ...string) []arm.ResourceType {
	types := []arm.ResourceType{arm.TenantResourceType, arm.SubscriptionResourceType, arm.ResourceGroupResourceType}
	for _, name := range names {
		types = append(types, arm.NewResourceType("Microsoft.Compute", name))
	}
	return types
}

// scopeOf includes the subscription, so that a change of it shows against a Node's record.
func scopeOf(subscription, group string) core.Scope {
	return core.Scope(strings.ToLower(subscription + "/" + group))
}

// refOf reads the ARM ID of a VM. Its Ref's ID is the name or, in a Uniform scale
// set, `<set>/<instance ID>`. ARM spells one ID in several ways.
func refOf(text string) (core.Ref, bool) {
	id, ok := plan.ParseID(text)
	// The parser skips stray slashes and takes any name, but these names go into the URLs that we call.
	if !ok || !strings.EqualFold(id.String(), text) || uuid.Validate(id.SubscriptionID) != nil || !validName.MatchString(id.ResourceGroupName) {
		return core.Ref{}, false
	}
	scope := scopeOf(id.SubscriptionID, id.ResourceGroupName)
	if isOfType(id, instanceTypes) && validName.MatchString(id.Parent.Name) {
		if instance := instanceName.FindStringSubmatch(id.Name); instance != nil {
			return core.Ref{Scope: scope, ID: strings.ToLower(id.Parent.Name) + "/" + instance[1]}, true
		}
	}
	if isOfType(id, vmTypes) && validName.MatchString(id.Name) {
		return core.Ref{Scope: scope, ID: strings.ToLower(id.Name)}, true
	}
	return core.Ref{}, false
}

func isOfType(id *arm.ResourceID, types []arm.ResourceType) bool {
	return id.ValidateResourceTypeChain(types) == nil
}

// belowProvider returns the end of an ID or a collection's path, from the kind of resource on.
func belowProvider(path string) string {
	_, rest, _ := strings.Cut(path, "/providers/")
	_, rest, _ = strings.Cut(rest, "/")
	return rest
}

// providerIDOf takes an ID that refOf accepts. It lower-cases only the group, and does not let
// the parser spell the rest anew, as Cluster API needs the very same text.
func providerIDOf(id string) string {
	const group = 4 // As in /subscriptions/<subscription>/resourceGroups/<group>.
	parts := strings.Split(id, "/")
	parts[group] = strings.ToLower(parts[group])
	return providerIDPrefix + strings.Join(parts, "/")
}
