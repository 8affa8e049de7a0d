package cloudconfig

import (
	"cmp"
	"slices"
	"strings"
)

// Dialect describes the cloud-config of a platform's own CCM, which has no `provider:` key. Its keys match in
// any case. A driver with the zero Dialect has a format of its own, and is chosen by that key or by the flag.
type Dialect struct {
	// Keys each show that a file is in this dialect.
	// They are top-level keys, or of the form "section.key" or "list[0].key".
	Keys []string
	// Unless holds the keys of a look-alike format, beside which Keys show nothing.
	Unless []string
	// WeakKeys are found in other dialects too, so they count only in a file that fits no other.
	WeakKeys []string
	// UsualKeys are suggested for a misspelt key in a file that fits no dialect.
	UsualKeys []string
	// AlsoReads names other drivers whose dialects this driver reads, if the user chooses it by name.
	AlsoReads []string
	// Refuses holds other values of --cloud-provider that the platform's own CCM takes, each with why we do not.
	Refuses map[string]string
	// HintIfEmpty is a sentence that is added to the error about an empty cloud-config.
	HintIfEmpty string
}

// shape is a provider whose dialect the file fits, and the entry that shows it.
type shape struct {
	provider string
	evidence pair
}

// HasAny reports whether the file has one of these keys, which are written as in a Dialect.
// Unlike Has, it works before Decode.
func (f *File) HasAny(keys ...string) bool { return f.find(keys).value != nil }

// find returns the top-level entry that is one of the keys, or else holds one, itself or in its first item.
func (f *File) find(keys []string) pair {
	if found := lookup(f.root, keys...); found.value != nil {
		return found
	}
	for _, key := range keys {
		outer, inner, nested := strings.Cut(key, ".")
		outer, listed := strings.CutSuffix(outer, "[0]")
		found := lookup(f.root, outer)
		section := found.value
		if listed && section != nil && len(section.Content) > 0 {
			section = section.Content[0]
		}
		if nested && lookup(section, inner).value != nil {
			return found
		}
	}
	return pair{}
}

// shapes returns the dialects that the file fits, in the order of the lines that show them.
func (f *File) shapes(drivers Drivers) []shape {
	var strong, weak []shape
	for _, name := range drivers.names() {
		dialect := drivers[name].Dialect
		if evidence := f.find(dialect.Keys); evidence.value != nil && !f.HasAny(dialect.Unless...) {
			strong = append(strong, shape{name, evidence})
		}
		if evidence := f.find(dialect.WeakKeys); evidence.value != nil {
			weak = append(weak, shape{name, evidence})
		}
	}
	if len(strong) == 0 {
		return weak
	}
	slices.SortStableFunc(strong, func(a, b shape) int { return cmp.Compare(a.evidence.line, b.evidence.line) })
	return strong
}

// provider returns the driver that the file is for, or notes an error and returns "". The flag is the value of
// --cloud-provider, where "" and "external" leave the choice to the file.
func (f *File) provider(drivers Drivers, flag string) string {
	f.refuseOtherFiles()
	named, source := f.namedProvider(drivers, flag)
	f.ownFormat = named != "" && len(drivers[named].Dialect.Keys) == 0
	shapes := f.shapes(drivers)
	isReadable := func(s shape) bool {
		return s.provider == named || slices.Contains(drivers[named].Dialect.AlsoReads, s.provider)
	}
	switch {
	case len(f.errors) > 0:
	case named != "":
		if len(shapes) == 0 || f.ownFormat || slices.ContainsFunc(shapes, isReadable) {
			return named
		}
		f.errorAt(shapes[0].evidence, "this makes it a cloud-config for %s, but %s says %s; change one of them",
			shapes[0].provider, source, named)
	case len(shapes) == 1:
		return shapes[0].provider
	case len(shapes) > 1:
		f.errorAt(shapes[1].evidence,
			"this key is for %s, but line %d has one for %s; remove one, or choose with `provider:`",
			shapes[1].provider, shapes[0].evidence.line, shapes[0].provider)
	default:
		f.explainUnknownPlatform(drivers)
	}
	return ""
}

// namedProvider returns the driver that `provider:` or the flag names, if any, and which of the two names it.
func (f *File) namedProvider(drivers Drivers, flag string) (name, source string) {
	providers := drivers.names()
	choices := strings.Join(providers, ", ")
	flag = providerName(flag)
	if flag != "" && !slices.Contains(providers, flag) {
		why := "is unknown; leave it out, or choose from " + choices
		for _, driver := range drivers {
			why = cmp.Or(driver.Dialect.Refuses[flag], why)
		}
		f.Errorf("", "--cloud-provider=%s %s", flag, why)
	}
	key := lookup(f.root, "provider")
	if key.value == nil || isNull(key.value) {
		return flag, "--cloud-provider"
	}
	name = providerName(key.value.Value)
	switch {
	case len(key.value.Content) > 0, name != "" && !slices.Contains(providers, name):
		f.errorAt(key, "no such provider; choose from %s", choices)
	case name == "":
		return flag, "--cloud-provider"
	case flag != "" && flag != name:
		f.errorAt(key, "the file says %s, but --cloud-provider says %s; change one of them", name, flag)
	}
	return name, "`provider:`"
}

// providerName returns "" for "external", which is the kubelet's word for any CCM and so names no driver.
func providerName(text string) string {
	if name := strings.ToLower(strings.TrimSpace(text)); name != "external" {
		return name
	}
	return ""
}
