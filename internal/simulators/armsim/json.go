package armsim

import (
	"slices"
	"strings"
)

// object is a JSON object. ARM leaves out whatever is not set.
type object = map[string]any

// field follows the keys, and gives nil where they lead nowhere.
func field(o object, keys ...string) (value any) {
	for _, key := range keys {
		value = o[key]
		o, _ = value.(object)
	}
	return value
}

func text(o object, keys ...string) string {
	value, _ := field(o, keys...).(string)
	return value
}

func number(o object, keys ...string) int {
	value, _ := field(o, keys...).(float64)
	return int(value)
}

func listOf[T any](value any) []T {
	if typed, ok := value.([]T); ok {
		return typed
	}
	var items []T
	values, _ := value.([]any)
	for _, item := range values {
		if typed, ok := item.(T); ok {
			items = append(items, typed)
		}
	}
	return items
}

func objects(o object, keys ...string) []object { return listOf[object](field(o, keys...)) }

func texts(o object, keys ...string) []string { return listOf[string](field(o, keys...)) }

func children(o object, collection string) []object { return objects(o, "properties", collection) }

// section returns the object under a key, and adds it if it is missing.
func section(o object, key string) object {
	if _, ok := o[key].(object); !ok {
		o[key] = object{}
	}
	return o[key].(object)
}

func propertiesOf(o object) object { return section(o, "properties") }

func named(items []object, name string) object { return findBy(items, "name", name) }

func findBy(items []object, key, value string) object {
	fits := func(item object) bool { return strings.EqualFold(text(item, key), value) }
	if i := slices.IndexFunc(items, fits); i >= 0 {
		return items[i]
	}
	return nil
}

func reference(id string) object { return object{"id": id} }

func references(ids []string) (links []object) {
	for _, id := range ids {
		links = append(links, reference(id))
	}
	return links
}

// linkedIDs reads a field that holds one reference or a list of them.
func linkedIDs(o object, keys ...string) (ids []string) {
	if one, ok := field(o, keys...).(object); ok {
		return []string{text(one, "id")}
	}
	for _, link := range objects(o, keys...) {
		ids = append(ids, text(link, "id"))
	}
	return ids
}

func hasFold(items []string, wanted string) bool {
	return slices.ContainsFunc(items, func(item string) bool { return strings.EqualFold(item, wanted) })
}

func fillIn(o, defaults object) {
	for key, value := range defaults {
		if o[key] == nil {
			o[key] = value
		}
	}
}

func forget(o object, keys ...string) {
	for _, key := range keys {
		delete(o, key)
	}
}

// clone copies deeply, and leaves out null fields.
func clone(o object) object {
	copied := make(object, len(o))
	for key, value := range o {
		if value != nil {
			copied[key] = cloneValue(value)
		}
	}
	return copied
}

func cloneValue(value any) any {
	switch value := value.(type) {
	case object:
		return clone(value)
	case []object:
		return cloneList(value)
	case []any:
		return cloneList(value)
	}
	return value
}

func cloneList[T any](items []T) []any {
	copied := make([]any, len(items))
	for i, item := range items {
		copied[i] = cloneValue(item)
	}
	return copied
}

// overlay adds to the facts whatever else was written, pairing list items by name.
func overlay(written, facts object) object {
	for key, value := range written {
		switch fact := facts[key].(type) {
		case nil:
			facts[key] = cloneValue(value)
		case object:
			inner, _ := value.(object)
			overlay(inner, fact)
		case []object:
			for _, item := range fact {
				if name := text(item, "name"); name != "" {
					overlay(named(listOf[object](value), name), item)
				}
			}
		}
	}
	return facts
}
