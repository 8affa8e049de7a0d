// Package record is the note on a Node that says which VM it is. It outlives
// restarts, and is the baseline against which a later view is judged.
package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"

	"github.com/hyperccm/hyperccm/core"
)

// Annotation holds the record, as JSON.
const Annotation = "hyperccm.io/vm"

// maxSize is several times the size of the longest record that hyperccm writes.
const maxSize = 8 << 10

// Record is a stored format: fields may be added, but never changed or removed.
type Record struct {
	Backend string `json:"backend"`
	Scope   string `json:"scope"`
	ID      string `json:"id"`
	Name    string `json:"name"`
	UUID    string `json:"uuid,omitempty"`
	Rule    string `json:"rule"`
	// Adopted says that the kubelet writes the Node's addresses.
	Adopted bool `json:"adopted,omitempty"`
	// Host is where the VM was last seen running, on a platform that shows its hosts.
	Host string `json:"host,omitempty"`
	// Lost says that the VM's last run there was declared over by a controller, and not by its host.
	Lost bool `json:"lost,omitempty"`
	// Booting says that the VM has been off or suspended since its kubelet was last heard. Only fencing needs it.
	Booting bool `json:"booting,omitempty"`
	// Server is a digest of where the VM was last seen. FormerServer is the digest from before the cloud-config
	// changed. That one VM was seen on both shows that they are the same platform.
	Server       string `json:"server,omitempty"`
	FormerServer string `json:"formerServer,omitempty"`
	// Elders names the other VMs that had the same UUID already when the Node registered, and Clones
	// those that were seen later while the Node was on this one. Each is <backend>/<scope>/<id>.
	Elders []string `json:"elders,omitempty"`
	Clones []string `json:"clones,omitempty"`
	// ManyClones replaces both once there are too many to list.
	ManyClones bool `json:"manyClones,omitempty"`
}

// New records that rule tied a Node to vm.
func New(backend string, vm *core.VM, rule core.Rule) *Record {
	return &Record{
		Backend: backend,
		Scope:   string(vm.Ref.Scope),
		ID:      vm.Ref.ID,
		Name:    vm.Name,
		UUID:    vm.UUID,
		Rule:    string(rule),
	}
}

// Read returns the record among a Node's annotations, or nil if there is none.
func Read(annotations map[string]string) (*Record, error) {
	text, ok := annotations[Annotation]
	if !ok {
		return nil, nil //nolint:nilnil // Most new Nodes have no record.
	}
	if len(text) > maxSize {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(text), maxSize)
	}
	var r Record
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return nil, errors.New("it is not the JSON object that hyperccm writes")
	}
	if r.Backend == "" || r.Scope == "" || r.ID == "" {
		return nil, errors.New("it lacks a backend, scope or id")
	}
	return &r, nil
}

// Ref points at the recorded VM.
func (r *Record) Ref() core.Ref { return core.Ref{Scope: core.Scope(r.Scope), ID: r.ID} }

// Equal reports whether two records say the same. Either may be nil.
func (r *Record) Equal(other *Record) bool { return r == other || reflect.DeepEqual(r, other) }

// IsSuccessor reports whether the recorded VM replaced the providerID's.
func (r *Record) IsSuccessor() bool { return r.Rule == string(core.BySuccession) }

// String returns the value of the annotation.
func (r *Record) String() string {
	text, _ := json.Marshal(r) // It always encodes.
	return string(text)
}

// Over returns the value of the annotation, with the fields of an earlier value that this release
// does not know. A later release wrote them, and needs them again after a rollback has ended.
func (r *Record) Over(earlier string) string {
	text := r.String()
	var unknown map[string]json.RawMessage
	if len(earlier) > maxSize || json.Unmarshal([]byte(earlier), &unknown) != nil {
		return text
	}
	for field := range reflect.TypeFor[Record]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		maps.DeleteFunc(unknown, func(key string, _ json.RawMessage) bool { return strings.EqualFold(key, name) })
	}
	rest, err := json.Marshal(unknown)
	if err != nil || len(unknown) == 0 || len(text)+len(rest) > maxSize {
		return text
	}
	return strings.TrimSuffix(text, "}") + "," + strings.TrimPrefix(string(rest), "{")
}
