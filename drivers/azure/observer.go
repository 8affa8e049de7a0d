package azure

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"

	"github.com/hyperccm/hyperccm/core"
)

// observer follows the writes of one round. Its methods do nothing on nil.
type observer struct {
	history core.WriteHistory

	mu sync.Mutex
	// pretended holds what a dry run would have left of each resource, by its ID in lower case, so
	// that the round's later steps build on the earlier ones. It is nil for one that would be deleted.
	pretended map[string][]byte
	undone    []string
}

func newObserver(history core.WriteHistory) *observer {
	return &observer{history: history, pretended: map[string][]byte{}}
}

func (o *observer) recordDryRun(id string, body []byte) {
	var resource map[string]json.RawMessage
	if json.Unmarshal(body, &resource) == nil {
		// ARM would add these two. Strings and raw JSON always encode.
		resource["id"], _ = json.Marshal(id)
		resource["etag"], _ = json.Marshal("dry run")
		body, _ = json.Marshal(resource)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pretended[strings.ToLower(id)] = body
}

// unsent returns a resource as a dry run has left it, and whether that has changed it.
func (o *observer) unsent(id string) ([]byte, bool) {
	if o == nil {
		return nil, false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	body, written := o.pretended[strings.ToLower(id)]
	return body, written
}

// wrote notes a write that keeps being undone. It is not held back, as only a poll repeats it.
func (o *observer) wrote(written core.Change) {
	if o == nil || len(written.Fields) == 0 {
		return
	}
	err := o.history.Undone(written.Object, written.Fields)
	o.history.Wrote(written.Object, written.Fields)
	if err != nil {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.undone = append(o.undone, "On Azure, "+err.Error()+".")
	}
}

// warnings returns the first write of the round that keeps being undone, if any.
func (o *observer) warnings() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.undone) == 0 {
		return nil
	}
	return []string{slices.Min(o.undone)}
}
