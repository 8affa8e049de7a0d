package core

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
)

const (
	// freeWrites is how often the same write is made at once. Each further one waits twice as long as the last.
	freeWrites   = 3
	firstPause   = 2 * time.Second
	longestPause = 2 * time.Minute
	// writeMemory is how long a write is remembered. It must outlast the longest pause and the retry after it.
	writeMemory = 10 * time.Minute
	// namedFields is how many fields a message names.
	namedFields = 3
)

// WriteHistory notices a write that keeps being undone: the same change to the same object, with no
// other in between. It is safe for concurrent use.
type WriteHistory struct{ last *cache.Expiring }

// write is the last one to an object.
type write struct {
	fields  []FieldChange
	repeats int
	at      time.Time
}

// NewWriteHistory returns one that remembers nothing yet.
func NewWriteHistory() WriteHistory { return WriteHistory{last: cache.NewExpiring()} }

// Check returns an error, which names the fields but no value, if this write must wait.
func (h WriteHistory) Check(object string, fields []FieldChange) error {
	last := h.lastIfSame(object, fields)
	if last.repeats < freeWrites {
		return nil
	}
	doublings := min(last.repeats-freeWrites, 10) // More could overflow.
	if time.Since(last.at) >= min(firstPause<<doublings, longestPause) {
		return nil
	}
	return h.Undone(object, fields)
}

// Undone returns an error if this write has been undone again and again, even if it need not wait.
func (h WriteHistory) Undone(object string, fields []FieldChange) error {
	if h.lastIfSame(object, fields).repeats < freeWrites {
		return nil
	}
	var paths []string
	for _, field := range fields[:min(len(fields), namedFields)] {
		paths = append(paths, fmt.Sprintf("%.200s", field.Path))
	}
	if len(fields) > namedFields {
		paths = append(paths, "more")
	}
	return fmt.Errorf("another writer keeps undoing hyperccm's change to %s (%s), "+
		"so hyperccm repeats it only now and then; find that writer and stop it", object, strings.Join(paths, ", "))
}

// Wrote notes a write that succeeded.
func (h WriteHistory) Wrote(object string, fields []FieldChange) {
	repeats := h.lastIfSame(object, fields).repeats + 1
	h.last.Set(object, write{fields: fields, repeats: repeats, at: time.Now()}, writeMemory)
}

// Forget drops an object that has been deleted.
func (h WriteHistory) Forget(object string) { h.last.Delete(object) }

func (h WriteHistory) lastIfSame(object string, fields []FieldChange) write {
	item, _ := h.last.Get(object)
	last, _ := item.(write)
	// The other writer may put another value there each time, so only ours is compared.
	isSame := func(a, b FieldChange) bool { return a.Path == b.Path && a.To == b.To }
	if !slices.EqualFunc(last.fields, fields, isSame) {
		return write{}
	}
	return last
}
