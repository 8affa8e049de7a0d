package cloudconfig

import (
	"crypto/sha256"
	"fmt"
	"os"
)

// Sources holds a digest of each file that a configuration was read from, by its path.
type Sources map[string][sha256.Size]byte

// Read is the package's Read, and notes the cloud-config and each file that it names.
// The cloud-config itself may be a pipe, in which case no change to it is noticed.
func (s Sources) Read(path string) (*File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return s.parse(path, ReadLimited)
	}
	return s.Reread(path)
}

// Reread is Read for a process that is running, which must never wait for a pipe.
func (s Sources) Reread(path string) (*File, error) { return s.parse(path, s.read) }

func (s Sources) parse(path string, read func(string) ([]byte, error)) (*File, error) {
	data, err := read(path)
	if err != nil {
		return nil, fmt.Errorf("%s: cannot read the cloud-config: %w", path, err)
	}
	return s.Parse(path, data)
}

// Parse is the package's Parse, and notes each file that the cloud-config names.
func (s Sources) Parse(name string, data []byte) (*File, error) {
	file, err := Parse(name, data)
	if err == nil {
		file.sources = s
	}
	return file, err
}

// Again returns the cloud-config as it was read, but not yet decoded. The files that
// it names are read anew, and noted in the sources.
func (f *File) Again(sources Sources) *File {
	return &File{name: f.name, root: f.root, sources: sources, lines: map[string]int{}}
}

// Changed reports whether any of the files now reads otherwise. It goes by content,
// so it makes no difference how a file is replaced.
func (s Sources) Changed() bool {
	for path, digest := range s {
		if data, _ := ReadRegular(path); sha256.Sum256(data) != digest { // One that cannot be read is empty.
			return true
		}
	}
	return false
}

func (s Sources) read(path string) ([]byte, error) {
	data, err := ReadRegular(path)
	if s != nil {
		s[path] = sha256.Sum256(data)
	}
	return data, err
}
