package cloudconfig

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
)

// leafTypes are those that decodeValue fills, beside strings and types that unmarshal themselves.
var leafTypes = []reflect.Type{
	reflect.TypeFor[bool](), reflect.TypeFor[int](), reflect.TypeFor[float64](), reflect.TypeFor[time.Duration](),
	reflect.TypeFor[Present](),
}

// checkTarget returns an error if Decode cannot fill its arguments. It goes by their types, so that the author
// of a driver sees the mistake with any cloud-config, and not only with one that sets the key.
func checkTarget(settings reflect.Value, nodes *core.NodeSettings) error {
	switch {
	case settings.IsNil():
		return errors.New("the settings are nil; pass a pointer to a struct")
	case settings.Elem().Kind() != reflect.Struct:
		return fmt.Errorf("the settings are a %s; pass a pointer to a struct", settings.Type())
	case nodes == nil:
		return errors.New("the node settings are nil; pass a pointer to core.DefaultNodeSettings()")
	}
	return checkFields(settings.Elem().Type(), sets.New[reflect.Type]())
}

func checkFields(section reflect.Type, seen sets.Set[reflect.Type]) error {
	for field := range section.Fields() {
		key := keyOf(field)
		// The fields of an embedded struct can be set even if its type is not exported.
		isReachable := field.IsExported() || field.Anonymous && key == inlineTag
		var err error
		switch {
		case key == "":
		case !isReachable:
			err = errors.New("it has a yaml tag, so export it")
		case key == inlineTag && field.Type.Kind() != reflect.Struct:
			err = errors.New("only a struct can be inline")
		case key == ignoredKeysTag && field.Type != reflect.TypeFor[IgnoredKeys]():
			err = errors.New("* is not a key; name one")
		default:
			err = checkType(field.Type, seen)
		}
		if err != nil {
			return fmt.Errorf("field %s: %w", field.Name, err)
		}
	}
	return nil
}

// checkType skips a type that it has seen, because a section may hold a list of its own kind.
func checkType(target reflect.Type, seen sets.Set[reflect.Type]) error {
	unmarshalsItself := reflect.PointerTo(target).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
	if unmarshalsItself || slices.Contains(leafTypes, target) || seen.Has(target) {
		return nil
	}
	seen.Insert(target)
	switch kind := target.Kind(); {
	case kind == reflect.String:
		return nil
	case kind == reflect.Struct:
		return checkFields(target, seen)
	case kind == reflect.Pointer, kind == reflect.Slice,
		kind == reflect.Map && target.Key() == reflect.TypeFor[string]():
		return checkType(target.Elem(), seen)
	}
	return fmt.Errorf("%s is not supported; use string, bool, int, float64, time.Duration, an "+
		"encoding.TextUnmarshaler, or a struct, slice or map[string] of those", target)
}
