package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"strings"
)

// file is an entry of an archive: a folder if its name ends in a slash.
type file struct {
	name, linksTo string
	mode          int64
	content       []byte
}

// tarGz packs files. It leaves out times and owners, so that the same files give the same bytes.
func tarGz(files ...file) ([]byte, error) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, f := range files {
		header := &tar.Header{
			Name: f.name, Mode: f.mode, Size: int64(len(f.content)), Linkname: f.linksTo, Typeflag: tar.TypeReg,
		}
		if f.linksTo != "" {
			header.Typeflag = tar.TypeSymlink
		} else if strings.HasSuffix(f.name, "/") {
			header.Typeflag = tar.TypeDir
		}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(f.content); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressor.Close())
	return packed.Bytes(), err
}
