package core

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
)

// Previewer is a Balancer or a SharedBalancer that can make a dry run. `hyperccm services` prints the
// result. The core also asks before it gives a Service its finalizer, and before it takes an address back.
type Previewer interface {
	// Preview runs the code that would meet the demand, but writes nothing. A Balancer has been
	// started before. It may be called at the same time as any other method.
	Preview(ctx context.Context, demand Demand) Preview
}

// Preview is the result of a dry run.
type Preview struct {
	// Outcomes are those that the Services would have straight after the Changes.
	Outcomes map[types.UID]Outcome
	Changes  []Change
}

// Verb says what a Change does to its object.
type Verb string

// The verbs.
const (
	Create Verb = "create"
	Update Verb = "update"
	Delete Verb = "delete"
	// Leave is no write: the fields stay as they are, although the Service asks for other values.
	Leave Verb = "leave"
)

// Change is what would happen to one object. Its JSON form is in `hyperccm services -o json`.
type Change struct {
	// Service is the one that the change is for. It is empty for what Services share.
	Service types.UID `json:"-"`
	// Object is the kind and the name, as the platform's own tools show them.
	Object string        `json:"object"`
	Verb   Verb          `json:"verb"`
	Fields []FieldChange `json:"fields,omitempty"`
}

// FieldChange is one field of a Change. A value is empty where the field is absent.
type FieldChange struct {
	Path string `json:"path"`
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}
