// Command dist packs hyperccm's binaries into archives and an OCI image, with no
// Docker daemon, and pushes that image.
//
//	dist pack OUT VERSION LICENSE ARCH=BINARY...
//	dist push OUT REFERENCE
package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func main() {
	err := errors.New("usage: dist pack OUT VERSION LICENSE ARCH=BINARY... | dist push OUT REFERENCE")
	switch args := os.Args[1:]; {
	case len(args) > 4 && args[0] == "pack":
		err = pack(args[1], args[2], args[3], args[4:])
	case len(args) == 3 && args[0] == "push":
		err = push(os.Stdout, args[1], args[2])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func pack(out, version, licensePath string, binaries []string) error {
	license, err := os.ReadFile(licensePath)
	if err != nil {
		return err
	}
	var images []v1.Image
	for _, argument := range binaries {
		arch, path, _ := strings.Cut(argument, "=")
		binary, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		archive, err := tarGz(
			file{name: "hyperccm", mode: 0o755, content: binary},
			file{name: "LICENSE", mode: 0o644, content: license},
		)
		if err != nil {
			return err
		}
		name := fmt.Sprintf("hyperccm-%s-linux-%s.tar.gz", version, arch)
		if err := os.WriteFile(filepath.Join(out, name), archive, 0o644); err != nil {
			return err
		}
		image, err := newImage(arch, version, binary, license)
		if err != nil {
			return err
		}
		images = append(images, image)
	}
	if err := writeImageArchive(out, version, images); err != nil {
		return err
	}
	return writeChecksums(out)
}

func writeChecksums(out string) error {
	paths, err := filepath.Glob(filepath.Join(out, "hyperccm-*"))
	if err != nil {
		return err
	}
	var sums []byte
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(content), filepath.Base(path))
	}
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), sums, 0o644)
}
