package core

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// ChangedFields returns the fields in which two versions of an object differ, as their JSON shows them.
// A nil version has no fields.
func ChangedFields[T any](before, after T) []FieldChange {
	return compareFields("", jsonTree(before), jsonTree(after))
}

func jsonTree[T any](object T) (decoded any) {
	// Every caller's objects are sent to a server as JSON, so they encode.
	text, _ := json.Marshal(object)
	_ = json.Unmarshal(text, &decoded)
	return decoded
}

func compareFields(path string, before, after any) (changes []FieldChange) {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	from, fromHasParts := jsonParts(path, before)
	to, toHasParts := jsonParts(path, after)
	if !fromHasParts || !toHasParts {
		return []FieldChange{{Path: path, From: jsonText(before), To: jsonText(after)}}
	}
	all := map[string]any{}
	maps.Copy(all, from)
	maps.Copy(all, to)
	for _, part := range slices.Sorted(maps.Keys(all)) {
		changes = append(changes, compareFields(part, from[part], to[part])...)
	}
	return changes
}

// jsonParts returns the fields of an object, or the items of a list whose items have names, by their paths.
// It reports false for any other value, which is compared as a whole.
func jsonParts(path string, value any) (map[string]any, bool) {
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

// jsonText shows a string without quotes, unless it is empty: no text at all stands for a field that is absent.
func jsonText(value any) string {
	if plain, isString := value.(string); value == nil || isString && plain != "" {
		return plain
	}
	encoded, _ := json.Marshal(value) // It came from JSON.
	return string(encoded)
}
