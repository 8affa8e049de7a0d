package azure

import (
	"regexp"
	"strings"

	"github.com/google/uuid"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
)

const providerIDPrefix = "azure://"

var (
	// machineID captures the subscription, the group, the Uniform scale set if there is one, and the VM.
	// The SDK's parser would take stray slashes too, and allocates several kilobytes for each ID.
	machineID = regexp.MustCompile(`(?i)^/subscriptions/([^/]+)/resourceGroups/([^/]+)/providers/Microsoft\.Compute` +
		`(?:/virtualMachineScaleSets/([^/]+))?/virtualMachines/([^/]+)$`)
	// instanceName captures the instance ID of a Uniform instance, which may follow its set's name.
	instanceName = regexp.MustCompile(`^(?:.+_)?([0-9]+)$`)
)

// scopeOf returns the scope of a resource group. It includes the subscription, so that a Node's
// record shows when the cloud-config has moved to another one.
func scopeOf(subscription, group string) core.Scope {
	return core.Scope(strings.ToLower(subscription + "/" + group))
}

// refOf reads the ARM ID of a VM. Its Ref's ID is the name or, in a Uniform scale
// set, `<set>/<instance ID>`. ARM spells one ID in several ways.
func refOf(id string) (core.Ref, bool) {
	parts := machineID.FindStringSubmatch(id)
	if parts == nil {
		return core.Ref{}, false
	}
	subscription, group := parts[1], parts[2]
	set, name := parts[3], parts[4]
	// These names go into the URLs that we call.
	if uuid.Validate(subscription) != nil || !plan.ValidName(group) || !plan.ValidName(name) {
		return core.Ref{}, false
	}
	if set != "" {
		instance := instanceName.FindStringSubmatch(name)
		if instance == nil || !plan.ValidName(set) {
			return core.Ref{}, false
		}
		name = set + "/" + instance[1]
	}
	return core.Ref{Scope: scopeOf(subscription, group), ID: strings.ToLower(name)}, true
}

// providerIDOf takes an ID that refOf accepts. It lower-cases only the group, and keeps
// ARM's spelling of the rest, as Cluster API needs the very same text.
func providerIDOf(id string) string {
	const group = 4 // As in /subscriptions/<subscription>/resourceGroups/<group>.
	parts := strings.Split(id, "/")
	parts[group] = strings.ToLower(parts[group])
	return providerIDPrefix + strings.Join(parts, "/")
}

// belowProvider returns the end of an ID or a collection's path, from the kind of resource on.
func belowProvider(path string) string {
	_, rest, _ := strings.Cut(path, "/providers/")
	_, rest, _ = strings.Cut(rest, "/")
	return rest
}

func lastPart(id string) string { return id[strings.LastIndex(id, "/")+1:] }

// inCompute returns the path of a Compute resource or collection in one of the subscription's groups.
func (c *connection) inCompute(group, rest string) string {
	return plan.GroupID(c.subscription, group) + "/providers/Microsoft.Compute/" + rest
}

func (c *connection) inSet(group, set, rest string) string {
	return c.inCompute(group, "virtualMachineScaleSets/"+set+"/"+rest)
}
