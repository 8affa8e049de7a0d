package peers

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

// state is every value in the cloud's network and in the Services' statuses, by its path.
type state map[string]string

// These fields change with each write, or repeat what other fields say.
var derivedField = regexp.MustCompile(`/(etag|provisioningState|resourceGuid|type|name|ipConfiguration)$`)

// read returns the state, with the name of each Service in place of its UID.
func (s *site) read() state {
	ids := slices.Clone(s.sets)
	for _, group := range []string{group, otherGroup, networkGroup} {
		for kind := range strings.FieldsSeq(
			"loadBalancers publicIPAddresses networkSecurityGroups routeTables privateLinkServices virtualNetworks") {
			for _, name := range s.arm.Names(group, kind) {
				ids = append(ids, armsim.NetworkID(group, kind, name))
			}
		}
	}
	all, names := state{}, []string{"/subscriptions/" + armsim.Subscription + "/resourcegroups/", ""}
	for _, id := range ids {
		var body any
		require.NoError(s.t, json.Unmarshal(s.arm.Body(id), &body))
		all.add(strings.ToLower(id), body)
	}
	for _, service := range s.services() {
		names = append(names, ("a" + strings.ReplaceAll(string(service.UID), "-", ""))[:32], "<"+service.Name+">")
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			all["service/"+service.Name+"/"+ingress.IP] = "served"
		}
	}
	// A security rule is named after its content, which for this Service is meant to differ.
	for path, source := range all {
		if source == ipv6Range {
			names = append(names, filepath.Base(filepath.Dir(path)), "<internal-ipv6-ranges>")
		}
	}
	return all.replaced(append(names, "/providers/microsoft.network", "", "/providers/microsoft.compute", "")...)
}

// add flattens JSON. A list becomes a set, and a value that is empty or false counts as absent, as it does to ARM.
func (s state) add(path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			isOwnID := key == "id" && value["name"] != nil
			if key == "properties" {
				s.add(path, inner)
			} else if !isOwnID && (!derivedField.MatchString("/"+key) || strings.HasSuffix(path, "/sku")) {
				s.add(path+"/"+key, inner)
			}
		}
	case []any:
		for _, item := range value {
			object, _ := item.(map[string]any)
			if name := cmp.Or(object["name"], object["ipTagType"]); name != nil {
				s[fmt.Sprint(path, "/", name)] = "exists"
				s.add(fmt.Sprint(path, "/", name), item)
			} else {
				s[path+"/"+inLowerCaseIfID(fmt.Sprint(cmp.Or(object["id"], item)))] = "exists"
			}
		}
	default:
		if text := inLowerCaseIfID(fmt.Sprint(value)); value != nil && text != "" && text != "false" {
			s[path] = text
		}
	}
}

func inLowerCaseIfID(text string) string {
	if strings.HasPrefix(text, "/subscriptions/") {
		return strings.ToLower(text)
	}
	return text
}

func (s state) replaced(pairs ...string) state {
	replacer, result := strings.NewReplacer(pairs...), state{}
	for path, value := range s {
		result[replacer.Replace(path)] = replacer.Replace(value)
	}
	return result
}

var (
	addressField = regexp.MustCompile(`/(publicipaddresses|frontendIPConfigurations)/[^/]+/(ip|privateIP)Address$`)
	anyAddress   = regexp.MustCompile(`[0-9a-f]*[.:][0-9a-f.:]+[0-9a-f]$`)
)

// inAnyOrder leaves out what depends only on the order in which the Services were served:
// which address Azure gave to each, which of two named the frontend that they share, and the priorities of rules.
func (s state) inAnyOrder() state {
	holders, result := map[string]string{}, state{}
	for path, value := range s {
		if addressField.MatchString(path) {
			holders[value] = "(" + path + ")"
		}
	}
	holderOf := func(address string) string { return cmp.Or(holders[address], address) }
	for path, value := range s {
		if strings.HasSuffix(path, "/priority") {
			// Rules that allow count up from 500, and those that deny count down from 4095.
			value = fmt.Sprint(len(value), " digits")
		}
		result[anyAddress.ReplaceAllStringFunc(path, holderOf)] = anyAddress.ReplaceAllStringFunc(value, holderOf)
	}
	return result.replaced("onfigurations/<by-spec-too>", "onfigurations/<by-spec>")
}

// changes returns a line for each value that differs.
func changes(peers, ours state) (lines []string) {
	all := maps.Clone(peers)
	maps.Copy(all, ours)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if peers[path] != ours[path] {
			lines = append(lines, fmt.Sprintf("%s: peer %q, ours %q", path, peers[path], ours[path]))
		}
	}
	return lines
}
