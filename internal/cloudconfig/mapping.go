package cloudconfig

import (
	"net"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

// pair is one `key: value` of a mapping.
type pair struct {
	key   string
	line  int
	value *yaml.Node
	// merged says that it came through `<<`, so that a key written out overrides it.
	merged bool
}

// pairs returns a mapping's own entries and then those merged into it, with
// aliases resolved. Anything but a mapping has none.
func pairs(mapping *yaml.Node) []pair {
	var found []pair
	seen := map[*yaml.Node]bool{} // Merges can form a cycle.
	for queue := []*yaml.Node{mapping}; len(queue) > 0; queue = queue[1:] {
		node := resolve(queue[0])
		if node == nil || node.Kind != yaml.MappingNode || seen[node] {
			continue
		}
		seen[node] = true
		for entry := range slices.Chunk(node.Content, 2) {
			key, value := resolve(entry[0]), resolve(entry[1])
			switch {
			case key.ShortTag() != "!!merge":
				found = append(found, pair{key: key.Value, line: entry[0].Line, value: value, merged: len(seen) > 1})
			case value.Kind == yaml.SequenceNode:
				queue = append(queue, value.Content...)
			default:
				queue = append(queue, value)
			}
		}
	}
	return found
}

func resolve(node *yaml.Node) *yaml.Node {
	if node != nil && node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// lookup returns the entry of a mapping that has one of the keys, in any case.
// Its value is nil if there is none.
func lookup(mapping *yaml.Node, keys ...string) pair {
	for _, p := range pairs(mapping) {
		if slices.ContainsFunc(keys, func(key string) bool { return strings.EqualFold(key, p.key) }) {
			return p
		}
	}
	return pair{}
}

// plainKey fits what people write as keys. Anything else may be a secret that a
// missing quote or line break turned into one.
var plainKey = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_./-]{0,47}$`)

// Entry returns the key of an entry in a map, as Errorf takes it.
func Entry(path, name string) string { return join(path, name) }

func join(path, key string) string {
	if !plainKey.MatchString(key) && net.ParseIP(key) == nil {
		key = "(a key that is not shown)"
	}
	if path == "" {
		return key
	}
	return path + "." + key
}
