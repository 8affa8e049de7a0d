package cloudconfig

import (
	"cmp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hyperccm/hyperccm/core"
)

// Block is the part of a cloud-config that describes one backend.
type Block struct {
	*File
	// Name equals Provider in a file with no `backends`.
	Name, Provider string
}

// Command returns the keys about the process that this block has.
func (b Block) Command() Command { return b.command }

// multiBackendSettings holds the keys of a file with `backends`, beside the common ones.
type multiBackendSettings struct {
	Backends        Ignored `yaml:"backends" doc:"A list of cloud-configs, each with a name. The nodes section beside it holds the defaults of all."`
	ServicesBackend string  `yaml:"servicesBackend" doc:"The backend of a LoadBalancer Service that names none. If empty, the first that serves any."`
}

// place is something that only one backend may have, and the key that names it.
type place struct{ key, what string }

// Claim notes that a key names a place, such as a namespace of a cluster, which no
// other backend may have. The text is only ever compared.
func (f *File) Claim(key, what string) {
	f.places = append(f.places, place{key, strings.ToLower(what)})
}

// SamePlaces reports whether two blocks made the same claims.
func (b Block) SamePlaces(other Block) bool {
	return slices.EqualFunc(b.places, other.places, place.equals)
}

func (p place) equals(other place) bool { return p.what == other.what }

// split returns the file's backends, or the whole file as the only one. The flag is the value of
// --cloud-provider. A block has no Provider if its driver is not clear, and f then has an error.
func (f *File) split(drivers Drivers, flag string) []Block {
	list := lookup(f.root, "backends")
	if list.value == nil {
		provider := f.provider(drivers, flag)
		return []Block{{File: f, Name: provider, Provider: provider}}
	}

	f.ownFormat = true
	DecodeAnyCase(f, &f.multiBackendSettings, new(core.DefaultNodeSettings()))
	for _, stray := range f.shapes(drivers) {
		f.errorAt(stray.evidence, "beside `backends` this key is no backend's; move it into one")
	}
	if list.value.Kind != yaml.SequenceNode || len(list.value.Content) == 0 {
		f.errorAt(list, "write a list of cloud-configs, each starting with `- name:`")
		return nil
	}
	for _, item := range list.value.Content {
		f.addBlock(drivers, item)
	}
	named, source := f.namedProvider(drivers, flag)
	isUsed := slices.ContainsFunc(f.blocks, func(b Block) bool { return b.Provider == named })
	if named != "" && !isUsed && f.Err() == nil {
		f.errorAt(list, "none is for %s, which %s names; remove that", named, source)
	}
	return f.blocks
}

func (f *File) addBlock(drivers Drivers, item *yaml.Node) {
	if resolve(item).Kind != yaml.MappingNode {
		const message = "each item must be a cloud-config with a `name`"
		f.errors = append(f.errors, finding{line: item.Line, key: "backends", message: message})
		return
	}
	block := Block{File: &File{
		Offline: f.Offline, Pod: f.Pod, name: f.name, command: f.command, sources: f.sources, secrets: f.secrets,
		root: resolve(item), lines: map[string]int{"": item.Line},
		isBlock: true, defaults: lookup(f.root, "nodes").value,
	}}
	if name := lookup(item, "name"); name.value != nil {
		block.Name = strings.TrimSpace(name.value.Value)
		block.lines["name"] = name.line
	}
	if len(validation.IsDNS1123Label(block.Name)) > 0 {
		block.Errorf("name", "name the backend with lower-case letters, digits and dashes")
	} else if i := slices.IndexFunc(f.blocks, func(b Block) bool { return b.Name == block.Name }); i >= 0 {
		block.Errorf("name", "line %d has this name too; give each backend its own", f.blocks[i].Line("name"))
	}
	block.Provider = block.provider(drivers, "")
	f.blocks = append(f.blocks, block)
}

// checkBlocksAgree checks what the blocks say together, once their drivers have read them.
func (f *File) checkBlocksAgree() {
	for i, block := range f.blocks {
		for _, earlier := range f.blocks[:i] {
			for _, mine := range block.places {
				if at := slices.IndexFunc(earlier.places, mine.equals); at >= 0 {
					block.Errorf(mine.key, "the backend %q has this scope too, on line %d; keep one",
						earlier.Name, earlier.Line(earlier.places[at].key))
				}
			}
		}
		name := block.command.ClusterName
		f.command.ClusterName = cmp.Or(f.command.ClusterName, name)
		if name != "" && name != f.command.ClusterName {
			block.Errorf("clusterName", "a cluster has one name; write it once, beside `backends`")
		}
	}
}

// markServicesBackend marks the backend that `servicesBackend` names.
func (f *File) markServicesBackend(backends []core.Backend) {
	name := f.multiBackendSettings.ServicesBackend
	if name == "" || f.Err() != nil {
		return
	}
	i := slices.IndexFunc(backends, func(b core.Backend) bool { return b.Name == name })
	// An offline backend has no balancer, so it cannot show whether it would serve.
	if i < 0 || !f.Offline && !backends[i].ServesServices() {
		f.Errorf("servicesBackend", "name one of the backends that serves LoadBalancer Services")
		return
	}
	backends[i].ServesByDefault = true
}
