package main

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"errors"
	"io"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// layoutDir is the unpacked image archive, which push reads.
const layoutDir = "oci"

// otherNames are the commands that the manifests of other CCMs run.
var otherNames = []string{
	"kubevirt-cloud-controller-manager",
	"harvester-cloud-provider",
	"proxmox-cloud-controller-manager",
	"vsphere-cloud-controller-manager",
	"cloud-controller-manager",
}

// newImage builds the image for one architecture. It sets no user, because the manifests of Harvester's and
// Azure's CCMs set none either, and read a file that only root may. Our chart sets one.
func newImage(arch, version string, binary, license []byte) (v1.Image, error) {
	var roots []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil { // PEM cannot say that a root is trusted only in part.
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	files := []file{
		{name: "LICENSE", mode: 0o644, content: license},
		{name: "etc/", mode: 0o755}, {name: "etc/ssl/", mode: 0o755}, {name: "etc/ssl/certs/", mode: 0o755},
		{name: "etc/ssl/certs/ca-certificates.crt", mode: 0o644, content: roots},
		{name: "bin/", mode: 0o755}, {name: "bin/hyperccm", mode: 0o755, content: binary},
		// Gardener runs Azure's CCM by this path.
		{name: "usr/", mode: 0o755}, {name: "usr/local/", mode: 0o755}, {name: "usr/local/bin/", mode: 0o755},
		{name: "usr/local/bin/cloud-controller-manager", mode: 0o777, linksTo: "../../../bin/hyperccm"},
	}
	for _, other := range otherNames {
		files = append(files, file{name: "bin/" + other, mode: 0o777, linksTo: "hyperccm"})
	}
	packed, err := tarGz(files...)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed)), nil }
	layer, err := tarball.LayerFromOpener(open,
		tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	blank := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err := mutate.ConfigFile(blank, &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/bin/hyperccm"},
			Env:        []string{"PATH=/bin"},
			Labels: map[string]string{
				"org.opencontainers.image.version": version, "org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func writeImageArchive(out, version string, images []v1.Image) error {
	var index v1.ImageIndex = empty.Index
	for _, image := range images {
		config, err := image.ConfigFile()
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()},
		})
	}
	dir := filepath.Join(out, layoutDir)
	path, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	// containerd imports the image under this name, which is the chart's default.
	names := map[string]string{
		"io.containerd.image.name": "localhost/hyperccm:" + version, "org.opencontainers.image.ref.name": version,
	}
	if err := path.AppendIndex(index, layout.WithAnnotations(names)); err != nil {
		return err
	}

	output, err := os.Create(filepath.Join(out, "hyperccm-"+version+"-image.tar"))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(output)
	return errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), output.Close())
}
