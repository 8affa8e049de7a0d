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
	// pretended holds each resource as a dry run would have left it, by its ID in lower case, so that
	// the round's later steps build on the earlier ones. The JSON is nil for a deleted resource.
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

// unsent returns a resource as a dry run has left it. It reports false if no dry run has changed it.
func (o *observer) unsent(id string) ([]byte, bool) {
	if o == nil {
		return nil, false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	body, written := o.pretended[strings.ToLower(id)]
	return body, written
}

// wrote records a write, and notes a warning if someone keeps undoing it. Such a write is
// not held back, because it is repeated only once in each poll.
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
