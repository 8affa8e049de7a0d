package armsim

import (
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
)

// joinActions gives the action that a link needs, by the field that holds it.
var joinActions = map[string]string{
	"publicIPAddress":      "Microsoft.Network/publicIPAddresses/join/action",
	"publicIPPrefix":       "Microsoft.Network/publicIPPrefixes/join/action",
	"networkSecurityGroup": "Microsoft.Network/networkSecurityGroups/join/action",
	"routeTable":           "Microsoft.Network/routeTables/join/action",
	"virtualNetwork":       "Microsoft.Network/virtualNetworks/joinLoadBalancer/action",
	"subnet":               "Microsoft.Network/virtualNetworks/subnets/join/action",
	// Every IP configuration is in a subnet, even where the simulator knows of none.
	"ipConfigurations": "Microsoft.Network/virtualNetworks/subnets/join/action",
	poolsField:         "Microsoft.Network/loadBalancers/backendAddressPools/join/action",
}

// SetRole limits the application to these actions, which may hold "*". With none, everything is allowed.
func (c *Cloud) SetRole(actions ...string) { c.locked(func() { c.role = slices.Clone(actions) }) }

func (c *Cloud) allows(action string) bool {
	// A wildcard spans slashes, which path.Match would stop at.
	flat := func(action string) string { return strings.ReplaceAll(strings.ToLower(action), "/", " ") }
	return len(c.role) == 0 || slices.ContainsFunc(c.role, func(pattern string) bool {
		matches, _ := path.Match(flat(pattern), flat(action))
		return matches
	})
}

func (c *Cloud) authorize(t target, verb string) *failure {
	// The path has the types in the case that the client knows.
	parts := resourcePath.FindStringSubmatch(t.id)
	if action := path.Join(t.provider, parts[3], parts[5], verb); !c.allows(action) {
		return &failure{http.StatusForbidden, "AuthorizationFailed", fmt.Sprintf(
			"The client '%s' does not have authorization to perform action '%s' over scope '%s'.",
			ClientID, action, t.id)}
	}
	return nil
}

// authorizeLinks checks every link in the body, old ones too.
func (c *Cloud) authorizeLinks(t target, body object) *failure {
	if len(c.role) == 0 {
		return nil
	}
	needed := map[string]bool{}
	collectJoinActions(body, needed)
	for _, action := range slices.Sorted(maps.Keys(needed)) {
		if !c.allows(action) {
			return &failure{http.StatusForbidden, "LinkedAuthorizationFailed", fmt.Sprintf(
				"The client '%s' may write '%s'; "+
					"however, it does not have permission to perform action '%s' on the linked scope.",
				ClientID, t.id, action)}
		}
	}
	return nil
}

func collectJoinActions(o object, into map[string]bool) {
	for key, value := range o {
		inner := listOf[object](value)
		if one, ok := value.(object); ok {
			inner = []object{one}
		}
		for _, item := range inner {
			if action := joinActions[key]; action != "" {
				into[action] = true
			}
			collectJoinActions(item, into)
		}
	}
}

func (c *Cloud) readPermissions(group string) (answer, *failure) {
	if c.groups[group] == "" {
		return answer{}, refusal(http.StatusNotFound, "ResourceGroupNotFound")
	}
	actions := c.role
	if len(actions) == 0 {
		actions = []string{"*"}
	}
	permission := object{"actions": actions, "notActions": []string{}}
	return answer{status: http.StatusOK, body: object{"value": []object{permission}}}, nil
}
