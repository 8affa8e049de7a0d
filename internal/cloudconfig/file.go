package cloudconfig

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

// maxFindings is how many errors are shown, and how many warnings.
const maxFindings = 100

// File is one cloud-config, and what has been found wrong with it so far.
type File struct {
	// Offline tells drivers to open no file that this one names. The backend that
	// they return then has no use beyond its settings.
	Offline bool
	// Pod is nil if the cloud-config is for this process.
	Pod *Pod

	secrets SecretReader
	name    string
	command Command
	root    *yaml.Node
	anyCase bool
	// isINI is set for a file in INI form, whose keys match in any case, and with or without hyphens.
	isINI bool
	// ownFormat is set if no other CCM reads a file of this shape.
	ownFormat bool
	// settings points at what Decode filled.
	settings reflect.Value
	// driverNodeKeys is the part of those whose keys stand in the `nodes` section, beside the core's.
	driverNodeKeys reflect.Value
	// lines holds the line of each key that was decoded, by its dotted path.
	lines            map[string]int
	errors, warnings []finding
	// faulty holds the keys that have an error.
	faulty  map[string]bool
	sources Sources
	places  []place

	// A file with `backends` has a block for each. A block is a File too, and its defaults are the `nodes`
	// section of the whole file.
	multiBackendSettings multiBackendSettings
	blocks               []Block
	isBlock              bool
	defaults             *yaml.Node
}

type finding struct {
	line         int
	key, message string
	// unknown is set for a key that nothing reads, and mistyped if no other CCM can be meant to read it.
	unknown, mistyped bool
}

// Parse parses a cloud-config. The name stands for it in messages, and the drivers give hints for an empty one.
func Parse(name string, text []byte, drivers Drivers) (*File, error) {
	f := &File{name: name, lines: map[string]int{}}
	root, problem := f.parseDocument(text, drivers)
	if problem != nil {
		f.errors = append(f.errors, *problem)
		return nil, f.Err()
	}
	f.root = root
	return f, nil
}

// Has reports whether Decode found a value for a key, given as a dotted path.
func (f *File) Has(key string) bool { return f.lines[key] > 0 }

// Line returns the line of a key or, if the file lacks it, of the section that
// should hold it. It is 0 if there is neither.
func (f *File) Line(key string) int {
	for !f.Has(key) && key != "" {
		key = key[:max(strings.LastIndexAny(key, ".["), 0)]
	}
	return f.lines[key]
}

// Errorf notes an error about a key, unless it has one already. The empty key
// stands for the whole file.
func (f *File) Errorf(key, format string, args ...any) {
	if f.faulty == nil {
		f.faulty = map[string]bool{}
	}
	if key == "" || !f.faulty[key] {
		f.faulty[key] = true
		f.errors = append(f.errors, finding{line: f.Line(key), key: key, message: fmt.Sprintf(format, args...)})
	}
}

// Fault returns an error about a key, for the caller to decide on. It is not noted.
func (f *File) Fault(key, message string) error {
	return errors.New(f.render([]finding{{line: f.Line(key), key: key, message: message}}, "")[0])
}

// Warnf notes something about a key that does not stop start-up.
func (f *File) Warnf(key, format string, args ...any) {
	f.warnings = append(f.warnings, finding{line: f.Line(key), key: key, message: fmt.Sprintf(format, args...)})
}

// Warnings returns one line for each warning.
func (f *File) Warnings() []string {
	_, warnings := f.findings()
	return f.render(warnings, "")
}

func (f *File) findings() (errs, warnings []finding) {
	errs, warnings = f.ownFindings()
	for _, block := range f.blocks {
		blockErrs, blockWarnings := block.ownFindings()
		errs, warnings = append(errs, blockErrs...), append(warnings, blockWarnings...)
	}
	return errs, warnings
}

// Err returns every error, one to a line, or nil. The warnings follow, as a
// misspelt key is often the cause.
func (f *File) Err() error {
	errs, warnings := f.findings()
	if len(errs) == 0 {
		return nil
	}
	return errors.New(strings.Join(append(f.render(errs, ""), f.render(warnings, "warning: ")...), "\n"))
}

func (f *File) render(findings []finding, label string) []string {
	var lines []string
	byLine := func(a, b finding) int { return cmp.Compare(a.line, b.line) }
	for i, found := range slices.SortedStableFunc(slices.Values(findings), byLine) {
		if i == maxFindings {
			return append(lines, fmt.Sprintf("%s: %sand %d more", f.name, label, len(findings)-maxFindings))
		}
		place, subject := f.name, label
		if found.line > 0 {
			place += fmt.Sprintf(":%d", found.line)
		}
		if found.key != "" {
			subject += found.key + ": "
		}
		lines = append(lines, place+": "+subject+found.message)
	}
	return lines
}

// errorAt is Errorf for an entry that has not been decoded, and whose line is thus not known yet.
func (f *File) errorAt(at pair, format string, args ...any) {
	f.lines[at.key] = at.line
	f.Errorf(at.key, format, args...)
}
