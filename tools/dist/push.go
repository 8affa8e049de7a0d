package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// push uses the login that `docker login` or `podman login` has stored, and prints the image's digest.
func push(report io.Writer, out, target string) error {
	reference, err := name.ParseReference(target, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("%w; write REGISTRY as a host and a path in lower case, such as registry.example.com/team",
			err)
	}
	root, err := layout.ImageIndexFromPath(filepath.Join(out, layoutDir))
	if err != nil {
		return err
	}
	manifest, err := root.IndexManifest()
	if err != nil {
		return err
	}
	digest := manifest.Manifests[0].Digest
	index, err := root.ImageIndex(digest)
	if err != nil {
		return err
	}
	err = remote.WriteIndex(reference, index, remote.WithAuthFromKeychain(authn.DefaultKeychain))
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("the certificate of %s is not trusted; "+
			"for a private authority, run SSL_CERT_FILE=<its PEM file> make push", reference.Context().RegistryStr())
	} else if err != nil {
		return err
	}
	_, err = fmt.Fprintf(report, "Pushed %s@%s\n", reference, digest)
	return err
}
