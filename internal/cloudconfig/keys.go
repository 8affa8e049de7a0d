package cloudconfig

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/hyperccm/hyperccm/core"
)

const hidden = "(hidden)"

// Key is one setting, and its effective value.
type Key struct {
	// Path is dotted, with [n] for an item of a list of sections.
	Path string `json:"key"`
	// Value is empty for a key that is not set. It never holds a secret.
	Value string `json:"value"`
	// Type is string, boolean, integer, number, list, map or document.
	Type string `json:"-"`
	Doc  string `json:"-"`
	// Live says that a change to the key needs no restart, as for a credential.
	Live bool `json:"-"`
}

// DriverKeys returns the driver's settings as Decode and the driver left them.
func (b Block) DriverKeys() []Key { return keysOf(b.settings, "") }

// MultiBackendKeys returns the keys that only a file with `backends` has.
func MultiBackendKeys() []Key {
	keys := keysOf(reflect.ValueOf(multiBackendSettings{}), "")
	keys[0].Type = "list"
	return keys
}

// CommonKeys returns the settings that are valid in every dialect.
func CommonKeys(nodes core.NodeSettings, command Command) []Key {
	return keysOf(reflect.ValueOf(common{Nodes: &nodes, Command: command}), "")
}

// allKeys returns every effective setting of the file's backends.
func (f *File) allKeys(backends []core.Backend) []Key {
	keys := keysOf(f.settings, "")
	if f.blocks == nil {
		return append(keys, CommonKeys(backends[0].Nodes, f.command)...)
	}
	for i, block := range f.blocks {
		identity := []Key{{Path: "name", Value: block.Name}, {Path: "provider", Value: block.Provider}}
		for _, key := range slices.Concat(identity, block.allKeys(backends[i:])) {
			key.Path = fmt.Sprintf("backends[%d].%s", i, key.Path)
			keys = append(keys, key)
		}
	}
	return keys
}

// keysOf walks a struct. A key is a field with a `doc` tag. A `secret` tag hides
// its value: "always", or "path" for unless it is an absolute path. A `live` tag marks
// what a core.Rotator or a core.HostReloader takes over.
func keysOf(section reflect.Value, path string) []Key {
	if !section.IsValid() { // The driver has no settings, and so never called Decode.
		return nil
	}
	var keys []Key
	for field, value := range section.Fields() {
		name, doc := field.Tag.Get("yaml"), field.Tag.Get("doc")
		value = reflect.Indirect(value)
		switch {
		case name == inlineTag:
			keys = append(keys, keysOf(value, path)...)
		case doc != "":
			key := Key{Path: join(path, name), Doc: doc, Live: field.Tag.Get("live") != ""}
			key.Type, key.Value = describe(value)
			if key.Value != "" && isSecret(field, key.Value) {
				key.Value = hidden
			}
			keys = append(keys, key)
		case value.Kind() == reflect.Struct:
			keys = append(keys, keysOf(value, join(path, name))...)
		case value.Kind() == reflect.Map && name != "":
			byName := func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) }
			for _, entry := range slices.SortedFunc(slices.Values(value.MapKeys()), byName) {
				if item := reflect.Indirect(value.MapIndex(entry)); item.Kind() == reflect.Struct {
					keys = append(keys, keysOf(item, join(join(path, name), entry.String()))...)
				}
			}
		case value.Kind() == reflect.Slice && value.Type().Elem().Kind() == reflect.Struct:
			for i := range value.Len() {
				keys = append(keys, keysOf(value.Index(i), fmt.Sprintf("%s[%d]", join(path, name), i))...)
			}
		}
	}
	return keys
}

func isSecret(field reflect.StructField, value string) bool {
	isPath := strings.HasPrefix(value, "/") && !strings.ContainsAny(value, "\n+=")
	secret := field.Tag.Get("secret")
	return secret == "always" || secret == "path" && !isPath
}

var typeNames = map[reflect.Kind]string{
	reflect.Bool: "boolean", reflect.Int: "integer", reflect.Float64: "number",
	reflect.Slice: "list", reflect.Map: "map",
}

func describe(value reflect.Value) (kind, text string) {
	kind = cmp.Or(typeNames[value.Kind()], "string")
	if !value.IsValid() { // The field is a pointer, and the file does not set it.
		return kind, ""
	}
	switch typed := value.Interface().(type) {
	case Document:
		return "document", string(typed)
	case Ignored:
		return kind, ""
	}
	if (kind == "list" || kind == "map") && value.Len() == 0 {
		return kind, ""
	}
	return kind, strings.TrimPrefix(fmt.Sprint(value.Interface()), "map")
}
