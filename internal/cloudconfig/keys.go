package cloudconfig

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	"github.com/hyperccm/hyperccm/core"
)

const hidden = "(hidden)"

// Key is one setting, and its effective value.
type Key struct {
	// Path is dotted, with [n] for an item of a list of sections.
	Path string `json:"key"`
	// Value is empty for one that is not set. It never holds a secret.
	Value string `json:"value"`
	// Type is string, boolean, integer, number, list, map or document.
	Type string `json:"-"`
	Doc  string `json:"-"`
	// Live says that its change needs no restart, as for a credential.
	Live bool `json:"-"`
}

// DriverKeys returns the driver's settings as Decode and the driver left them.
func (f *File) DriverKeys() []Key { return keysOf(f.settings, "") }

// CommonKeys returns the settings that are valid in every dialect.
func CommonKeys(nodes core.NodeSettings, command Command) []Key {
	return keysOf(reflect.ValueOf(common{Nodes: &nodes, Command: &command}), "")
}

// keysOf walks a struct. A key is a field with a `doc` tag. A `secret` tag hides
// its value: "always", or "path" for unless it is an absolute path. A `live` tag marks
// what a core.Rotator or a core.HostReloader takes over.
func keysOf(section reflect.Value, path string) []Key {
	var keys []Key
	for field, value := range section.Fields() {
		name, doc := field.Tag.Get("yaml"), field.Tag.Get("doc")
		value = reflect.Indirect(value)
		switch {
		case name == ",inline":
			keys = append(keys, keysOf(value, path)...)
		case doc != "":
			key := Key{Path: join(path, name), Doc: doc, Live: field.Tag.Get("live") != ""}
			key.Type, key.Value = describe(value)
			isPath := strings.HasPrefix(key.Value, "/") && !strings.ContainsAny(key.Value, "\n+=")
			if secret := field.Tag.Get("secret"); key.Value != "" && (secret == "always" || secret == "path" && !isPath) {
				key.Value = hidden
			}
			keys = append(keys, key)
		case value.Kind() == reflect.Struct:
			keys = append(keys, keysOf(value, join(path, name))...)
		case value.Kind() == reflect.Slice && value.Type().Elem().Kind() == reflect.Struct:
			for i := range value.Len() {
				keys = append(keys, keysOf(value.Index(i), fmt.Sprintf("%s[%d]", join(path, name), i))...)
			}
		}
	}
	return keys
}

func describe(value reflect.Value) (kind, text string) {
	kinds := map[reflect.Kind]string{reflect.Bool: "boolean", reflect.Int: "integer", reflect.Float64: "number", reflect.Slice: "list", reflect.Map: "map"}
	kind = cmp.Or(kinds[value.Kind()], "string")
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
