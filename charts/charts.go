// Package charts holds the Helm chart, so that the binary can hand it out.
//
// It is for a program that installs hyperccm, or needs its version.
package charts

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"embed"
	"errors"
	"io/fs"
	"regexp"
)

//go:embed all:hyperccm
var files embed.FS

//go:embed hyperccm/Chart.yaml
var description string

//go:embed hyperccm/values.schema.json
var schema string

// Schema returns the JSON Schema of the chart's values.
func Schema() []byte { return []byte(schema) }

// Version is that of the chart, the image and the binary alike.
func Version() string {
	return regexp.MustCompile(`(?m)^version: (\S+)`).FindStringSubmatch(description)[1]
}

// Archive returns the packaged chart. The same chart gives the same bytes.
func Archive() ([]byte, error) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	err := fs.WalkDir(files, "hyperccm", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := files.ReadFile(path)
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Name: path, Mode: 0o644, Size: int64(len(content))})
		}
		if err == nil {
			_, err = archive.Write(content)
		}
		return err
	})
	err = errors.Join(err, archive.Close(), compressor.Close())
	return packed.Bytes(), err
}
