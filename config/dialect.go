package config

import (
	"slices"
	"strings"
)

// The providers whose cloud-configs can be recognised.
const (
	KubeVirt  = "kubevirt"
	Harvester = "harvester"
	Proxmox   = "proxmox"
	Azure     = "azure"
)

// dialects are the providers that read another program's cloud-config, which has no `provider:` key.
// Every other driver is chosen by that key or by the flag, and so needs nothing in this file.
var dialects = []string{KubeVirt, Harvester, Proxmox, Azure}

func (f *File) providers() []string {
	if f.Providers == nil {
		return dialects
	}
	return f.Providers
}

// shape is a provider whose dialect the file fits, and the entry that shows it.
type shape struct {
	provider string
	evidence pair
}

// Provider returns the driver that the file is for. The flag is the value of
// --cloud-provider, where "" and "external" leave the choice to the file.
func (f *File) Provider(flag string) (string, error) {
	f.refuseOtherFiles()
	named, source := f.namedProvider(flag)
	f.ownFormat = named != "" && !slices.Contains(dialects, named)
	shapes := slices.DeleteFunc(f.shapes(), func(s shape) bool { return named == "" && !slices.Contains(f.providers(), s.provider) })
	switch {
	case len(f.errors) > 0:
	case named != "":
		if len(shapes) == 0 || !slices.Contains(dialects, named) || slices.ContainsFunc(shapes, func(s shape) bool { return accepts(named, s.provider) }) {
			return named, nil
		}
		f.errorAt(shapes[0].evidence, "this makes it a cloud-config for %s, but %s says %s; change one of them", shapes[0].provider, source, named)
	case len(shapes) == 1:
		return shapes[0].provider, nil
	case len(shapes) > 1:
		f.errorAt(shapes[1].evidence, "this key is for %s, but line %d has one for %s; remove one, or choose with `provider:`",
			shapes[1].provider, shapes[0].evidence.line, shapes[0].provider)
	default:
		f.explainUnknownPlatform()
	}
	return "", f.Err()
}

// IsKubeconfig reports whether the whole file is a kubeconfig, as Harvester's is.
func (f *File) IsKubeconfig() bool {
	return slices.ContainsFunc(f.shapes(), func(s shape) bool { return s.provider == Harvester })
}

// accepts lets KubeVirt and Harvester take each other's shape, as both amount to
// a kubeconfig and a namespace.
func accepts(named, shaped string) bool {
	kubernetes := []string{KubeVirt, Harvester}
	return named == shaped || slices.Contains(kubernetes, named) && slices.Contains(kubernetes, shaped)
}

func (f *File) namedProvider(flag string) (name, source string) {
	providers := f.providers()
	normal := func(name string) string {
		name = strings.ToLower(strings.TrimSpace(name))
		if name != "external" {
			return name
		}
		return ""
	}
	flag = normal(flag)
	if flag != "" && !slices.Contains(providers, flag) {
		f.Errorf("", "--cloud-provider=%s is unknown; leave it out, or choose from %s", flag, strings.Join(providers, ", "))
	}
	key := lookup(f.root, "provider")
	if key.value == nil || isNull(key.value) {
		return flag, "--cloud-provider"
	}
	name = normal(key.value.Value)
	switch {
	case len(key.value.Content) > 0, name != "" && !slices.Contains(providers, name):
		f.errorAt(key, "no such provider; choose from %s", strings.Join(providers, ", "))
	case name == "":
		return flag, "--cloud-provider"
	case flag != "" && flag != name:
		f.errorAt(key, "the file says %s, but --cloud-provider says %s; change one of them", name, flag)
	}
	return name, "`provider:`"
}

func (f *File) shapes() []shape {
	var found []shape
	add := func(provider string, evidence pair) {
		if evidence.value != nil {
			found = append(found, shape{provider: provider, evidence: evidence})
		}
	}
	add(KubeVirt, lookup(f.root, "kubeconfig", "namespace", "global", "infraLabels", "infraAnnotations", "instancesV2", "instances", "zones"))
	add(Azure, lookup(f.root, "tenantId", "subscriptionId"))

	// Both remaining dialects have `clusters`. Only a kubeconfig's entries have a `cluster`.
	clusters := lookup(f.root, "clusters")
	var first pair
	if clusters.value != nil && len(clusters.value.Content) > 0 {
		first = lookup(clusters.value.Content[0], "cluster")
	}
	if contexts := lookup(f.root, "contexts", "current-context", "users"); contexts.value != nil {
		add(Harvester, contexts)
	} else if first.value != nil {
		add(Harvester, clusters)
	} else {
		add(Proxmox, clusters)
	}
	// Other dialects have this section too, so it counts only where nothing else does.
	if len(found) == 0 {
		add(KubeVirt, lookup(f.root, "loadBalancer"))
	}
	return found
}

func (f *File) errorAt(at pair, format string, args ...any) {
	f.lines[at.key] = at.line
	f.Errorf(at.key, format, args...)
}
