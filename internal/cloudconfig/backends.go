package cloudconfig

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hyperccm/hyperccm/core"
)

// Block is the part of a cloud-config that describes one backend.
type Block struct {
	*File
	// Name is the provider's in a file with no `backends`.
	Name, Provider string
}

// multiBackendSettings holds the keys of a file with `backends`, beside the common ones.
type multiBackendSettings struct {
	Backends        Ignored `yaml:"backends" doc:"A list of cloud-configs, each with a name. The nodes section beside it holds the defaults of all."`
	ServicesBackend string  `yaml:"servicesBackend" doc:"The backend of a LoadBalancer Service that names none. If empty, the first that serves any."`
}

// SeveralKeys returns the keys that only a file with `backends` has.
func SeveralKeys() []Key {
	keys := keysOf(reflect.ValueOf(multiBackendSettings{}), "")
	keys[0].Type = "list"
	return keys
}

// place is something that only one backend may have, and the key that names it.
type place struct{ key, what string }

// Claim notes that a key names a place, such as a namespace of a cluster, which no
// other backend may have. The text is only ever compared.
func (f *File) Claim(key, what string) {
	f.places = append(f.places, place{key, strings.ToLower(what)})
}

// SamePlaces reports whether two files made the same claims.
func (f *File) SamePlaces(other *File) bool {
	return slices.EqualFunc(f.places, other.places, func(a, b place) bool { return a.what == b.what })
}

// Blocks returns the file's backends, or the whole file as the only one. The flag
// is the value of --cloud-provider. Their errors and warnings collect in f.
func (f *File) Blocks(known dialects, flag string) ([]Block, error) {
	list := lookup(f.root, "backends")
	if list.value == nil {
		provider := f.provider(known, flag)
		return []Block{{File: f, Name: provider, Provider: provider}}, f.Err()
	}

	nodes := core.DefaultNodeSettings()
	f.ownFormat = true
	DecodeAnyCase(f, &f.multiBackendSettings, &nodes)
	for _, stray := range f.shapes(known) {
		f.errorAt(stray.evidence, "beside `backends` this key is no backend's; move it into one")
	}
	if list.value.Kind != yaml.SequenceNode || len(list.value.Content) == 0 {
		f.errorAt(list, "write a list of cloud-configs, each starting with `- name:`")
		return nil, f.Err()
	}
	for _, item := range list.value.Content {
		f.addBlock(known, item)
	}
	named, source := f.namedProvider(known, flag)
	if named != "" && f.Err() == nil && !slices.ContainsFunc(f.blocks, func(b Block) bool { return b.Provider == named }) {
		f.errorAt(list, "none is for %s, which %s names; remove that", named, source)
	}
	return f.blocks, f.Err()
}

func (f *File) addBlock(known dialects, item *yaml.Node) {
	if resolve(item).Kind != yaml.MappingNode {
		f.errors = append(f.errors, finding{line: item.Line, key: "backends", message: "each item must be a cloud-config with a `name`"})
		return
	}
	block := Block{File: &File{
		Command: f.Command, Offline: f.Offline, Pod: f.Pod, name: f.name, root: resolve(item), sources: f.sources,
		isBlock: true, defaults: lookup(f.root, "nodes").value, lines: map[string]int{"": item.Line},
	}}
	if name := lookup(item, "name"); name.value != nil {
		block.Name, block.lines["name"] = strings.TrimSpace(name.value.Value), name.line
	}
	if len(validation.IsDNS1123Label(block.Name)) > 0 {
		block.Errorf("name", "name the backend with lower-case letters, digits and dashes")
	} else if i := slices.IndexFunc(f.blocks, func(b Block) bool { return b.Name == block.Name }); i >= 0 {
		block.Errorf("name", "line %d has this name too; give each backend its own", f.blocks[i].Line("name"))
	}
	block.Provider = block.provider(known, "")
	f.blocks = append(f.blocks, block)
}

// Reconcile checks what the blocks say together, once their drivers have read them
// into these backends, and marks the one that serves Services by default.
func (f *File) Reconcile(backends []core.Backend) {
	for i, block := range f.blocks {
		for _, earlier := range f.blocks[:i] {
			for _, mine := range block.places {
				if at := slices.IndexFunc(earlier.places, func(theirs place) bool { return theirs.what == mine.what }); at >= 0 {
					block.Errorf(mine.key, "the backend %q has this scope too, on line %d; keep one", earlier.Name, earlier.Line(earlier.places[at].key))
				}
			}
		}
		if name := block.Command.ClusterName; name != "" && cmp.Or(f.Command.ClusterName, name) != name {
			block.Errorf("clusterName", "a cluster has one name; write it once, beside `backends`")
		}
		f.Command.ClusterName = cmp.Or(f.Command.ClusterName, block.Command.ClusterName)
	}

	name := strings.TrimSpace(f.multiBackendSettings.ServicesBackend)
	switch i := slices.IndexFunc(backends, func(b core.Backend) bool { return b.Name == name }); {
	case name == "" || f.Err() != nil:
	case i < 0 || !f.Offline && !backends[i].ServesServices():
		f.Errorf("servicesBackend", "name one of the backends that serves LoadBalancer Services")
	default:
		backends[i].ServesByDefault = true
	}
}

// Settings returns every effective setting of the blocks' backends.
func (f *File) Settings(backends []core.Backend) []Key {
	if f.blocks == nil {
		return slices.Concat(f.DriverKeys(), CommonKeys(backends[0].Nodes, f.Command))
	}
	keys := f.DriverKeys()
	for i, block := range f.blocks {
		identity := []Key{{Path: "name", Value: block.Name}, {Path: "provider", Value: block.Provider}}
		for _, key := range slices.Concat(identity, block.Settings(backends[i:])) {
			key.Path = fmt.Sprintf("backends[%d].%s", i, key.Path)
			keys = append(keys, key)
		}
	}
	return keys
}
