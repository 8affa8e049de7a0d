package cloudconfig

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const ignored = "unknown key, ignored"

// noteUnknown warns of a key in the section at path, which has these fields.
func (f *File) noteUnknown(unknown pair, path string, fields map[string]reflect.Value) {
	found := finding{line: unknown.line, key: join(path, unknown.key), message: ignored, unknown: true}
	// A section that another CCM reads too may hold a key of that CCM's. In one of ours, it can only be a mistake.
	found.mistyped = f.ownFormat || path == "nodes" || strings.HasPrefix(path, "nodes.")
	if len(f.warnings) < maxFindings { // A suggestion is slow, and only so many warnings are shown.
		found.message += "; " + suggest(unknown.key, fields)
	}
	f.warnings = append(f.warnings, found)
}

func suggest(unknown string, fields map[string]reflect.Value) string {
	const longest = 64 // The comparison is quadratic, so a long key is cut.
	unknown = strings.ToLower(unknown[:min(len(unknown), longest)])
	distance := func(key string) int { return levenshtein.ComputeDistance(unknown, strings.ToLower(key)) }
	byDistance := func(a, b string) int { return distance(a) - distance(b) }
	known := slices.DeleteFunc(slices.Sorted(maps.Keys(fields)), func(key string) bool { return key == ignoredKeysTag })
	if len(known) == 0 {
		return "no key of this section has an effect"
	}
	return fmt.Sprintf("the nearest known key is %q", slices.MinFunc(known, byDistance))
}

// ownFindings returns the file's findings without those of its blocks. With `strict`, an unknown key is an error.
func (f *File) ownFindings() (errs, warnings []finding) {
	errs = slices.Clone(f.errors)
	for _, found := range f.warnings {
		if found.unknown && f.command.Strict {
			found.message = strings.Replace(found.message, ignored, "unknown key, which `strict` forbids", 1)
			errs = append(errs, found)
		} else {
			warnings = append(warnings, found)
		}
	}
	return errs, warnings
}

// mistypedKeys returns the warnings about an unknown key in a section which only hyperccm reads.
func (f *File) mistypedKeys() []string {
	_, warnings := f.findings()
	return f.render(slices.DeleteFunc(warnings, func(found finding) bool { return !found.mistyped }), "")
}
