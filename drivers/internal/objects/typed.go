package objects

import (
	"context"
	"encoding/json"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
)

// As returns an object in a Go type. For a nil object that is the zero value.
func As[T any](object *Object) (*T, error) {
	var typed T
	if object == nil {
		return &typed, nil
	}
	return &typed, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed)
}

// Edit applies a change to the stored object, or with nil to a new one, and saves it if that made a difference.
func Edit[T any](ctx context.Context, store *Store, stored *Object, edit func(*T)) (*Object, error) {
	present, err := As[T](stored)
	if err != nil {
		return nil, err
	}
	wanted, _ := As[T](stored) // It has just succeeded.
	edit(wanted)
	if stored != nil && equality.Semantic.DeepEqual(present, wanted) {
		return stored, nil
	}
	edited, err := withChanges(stored, present, wanted)
	if err != nil {
		return nil, err
	}
	return store.Save(ctx, stored, edited)
}

// withChanges applies only the difference between two typed versions. The platform may be of a newer
// Kubernetes release, and writing the Go type back would drop the fields that it lacks.
func withChanges[T any](stored *Object, present, wanted *T) (*Object, error) {
	if stored == nil {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(wanted)
		return &Object{Object: fields}, err
	}
	// API objects always encode.
	whole, _ := json.Marshal(stored)
	before, _ := json.Marshal(present)
	after, _ := json.Marshal(wanted)
	patch, err := jsonpatch.CreateMergePatch(before, after)
	if err != nil {
		return nil, err
	}
	if whole, err = jsonpatch.MergePatch(whole, patch); err != nil {
		return nil, err
	}
	var edited Object
	return &edited, edited.UnmarshalJSON(whole)
}
