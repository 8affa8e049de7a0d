package cloudconfig

import (
	"crypto/sha256"
	"os"
)

// Sources holds a digest of each file that a configuration was read from, by its path.
type Sources map[string][sha256.Size]byte

// Read reads the cloud-config at start-up. It may be a pipe, in which case no change to it is noticed.
func (s Sources) Read(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return ReadOnce(path)
	}
	return s.ReadRegular(path)
}

// ReadRegular is Read for a process that is running, which must never wait for a pipe.
func (s Sources) ReadRegular(path string) ([]byte, error) {
	data, err := readRegular(path)
	if s != nil {
		s[path] = sha256.Sum256(data)
	}
	return data, err
}

// Changed reports whether any of the files now has other content. It makes no difference how a file was
// replaced, and one that cannot be read counts as empty.
func (s Sources) Changed() bool {
	for path, digest := range s {
		if data, _ := readRegular(path); sha256.Sum256(data) != digest {
			return true
		}
	}
	return false
}
