// Package config lets a driver read its settings from the cloud-config.
//
// A driver's Open passes its own settings type to Decode, and reports what else is wrong with
// File.Errorf. File.Err then gives every error together, each with its line. No message may quote
// a value, as any value may be a secret.
package config

import (
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// File is the cloud-config of one backend, and what has been found wrong with it so far.
// Errorf(key, format, args...) notes an error about a key, such as "hosts[0].url", and Err returns them all.
type File = cloudconfig.File

// Dialect describes the cloud-config of a platform's own CCM, so that such a file needs no `provider:` key.
// Most dialects need only Keys, the top-level keys that no other dialect has.
type Dialect = cloudconfig.Dialect

// Decode fills a driver's settings and the core's from the file, by their `yaml` tags. What the file leaves out
// keeps its value, which is thus the default. Mistakes in the file collect in File.Err.
//
// Decode returns an error only if it cannot fill such a target at all, and File.Err then has that error too.
// The settings must be a struct. Each tagged field is a string, bool, int, float64, time.Duration or
// encoding.TextUnmarshaler, or else a struct, pointer, slice or map[string] of those.
// The keys of a struct that is tagged "nodes" are read beside the core's own in that section.
func Decode[Settings any](file *File, settings *Settings, nodes *core.NodeSettings) error {
	return cloudconfig.Decode(file, settings, nodes)
}

// Parse returns a File for a test of a driver's Open. The name stands for it in messages.
func Parse(name string, text []byte) (*File, error) { return cloudconfig.Parse(name, text, nil) }
