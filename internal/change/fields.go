// Package change describes writes to objects that others write too: which fields a
// write changes, and whether the same write keeps being undone.
package change

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/hyperccm/hyperccm/core"
)

// Fields returns the fields in which two versions of an object differ, as their JSON shows them.
// A nil version has no fields.
func Fields[T any](before, after T) []core.FieldChange {
	return compare("", tree(before), tree(after))
}

func tree[T any](object T) (decoded any) {
	// Every caller's objects are sent to a server as JSON, so they encode.
	text, _ := json.Marshal(object)
	_ = json.Unmarshal(text, &decoded)
	return decoded
}

func compare(path string, before, after any) (changes []core.FieldChange) {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	from, fromHasParts := parts(path, before)
	to, toHasParts := parts(path, after)
	if !fromHasParts || !toHasParts {
		return []core.FieldChange{{Path: path, From: text(before), To: text(after)}}
	}
	all := map[string]any{}
	maps.Copy(all, from)
	maps.Copy(all, to)
	for _, part := range slices.Sorted(maps.Keys(all)) {
		changes = append(changes, compare(part, from[part], to[part])...)
	}
	return changes
}

// parts returns the fields of an object, or the items of a list whose items have names, by their paths.
func parts(path string, value any) (map[string]any, bool) {
	found := map[string]any{}
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, field := range value {
			if strings.ContainsAny(key, "./") {
				found[path+"["+key+"]"] = field
			} else {
				found[strings.TrimPrefix(path+"."+key, ".")] = field
			}
		}
	case []any:
		for _, item := range value {
			object, _ := item.(map[string]any)
			if name, _ := object["name"].(string); name != "" {
				found[path+"["+name+"]"] = object
			}
		}
		return found, len(found) == len(value)
	default:
		return nil, false
	}
	return found, true
}

func text(value any) string {
	if plain, isString := value.(string); value == nil || isString && plain != "" {
		return plain
	}
	encoded, _ := json.Marshal(value) // It came from JSON.
	return string(encoded)
}
