package azure

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
)

// overlay applies to a resource's JSON the changes between two views of it. A PUT
// replaces the whole resource, and any typed model, the SDK's too, would drop the
// fields that it does not know.
func overlay(whole, before, after []byte) ([]byte, error) {
	var trees [3]any
	var errs [3]error
	for i, text := range [][]byte{whole, before, after} {
		if len(text) > 0 {
			decoder := json.NewDecoder(bytes.NewReader(text))
			decoder.UseNumber()
			errs[i] = decoder.Decode(&trees[i])
		}
	}
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	return json.Marshal(overlaid(trees[0], trees[1], trees[2]))
}

func overlaid(whole, before, after any) any {
	switch after := after.(type) {
	case map[string]any:
		if whole, ok := whole.(map[string]any); ok {
			before, _ := before.(map[string]any)
			return overlaidObject(whole, before, after)
		}
	case []any:
		// Children are matched by name.
		for i, item := range after {
			if old := itemWithSameName(before, item); old != nil {
				after[i] = overlaid(itemWithSameName(whole, item), old, item)
			}
		}
	}
	return after
}

func overlaidObject(whole, before, after map[string]any) map[string]any {
	for key, old := range before {
		if _, stays := after[key]; stays {
			continue
		}
		// ARM may take a list that is left out to mean "as it is", so an empty one is sent.
		if _, isList := old.([]any); isList {
			whole[key] = []any{}
		} else {
			delete(whole, key)
		}
	}
	for key, value := range after {
		if _, has := whole[key]; !has && key == "properties" || !reflect.DeepEqual(before[key], value) {
			whole[key] = overlaid(whole[key], before[key], value)
		}
	}
	return whole
}

func itemWithSameName(list, item any) any {
	nameOf := func(child any) string {
		object, _ := child.(map[string]any)
		name, _ := object["name"].(string)
		return name
	}
	children, _ := list.([]any)
	name := nameOf(item)
	if i := slices.IndexFunc(children, func(child any) bool { return nameOf(child) == name }); i >= 0 && name != "" {
		return children[i]
	}
	return nil
}
