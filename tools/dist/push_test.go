package main

import (
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func TestPushGivesARegistryAValidImageForEachArchitecture(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	server := httptest.NewServer(registry.New())
	defer server.Close()
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	out, content := t.TempDir(), filepath.Join("..", "..", "LICENSE")
	target := server.Listener.Addr().String() + "/hyperccm:1.2.3"
	must(pack(out, "1.2.3", content, []string{"amd64=" + content, "arm64=" + content}))
	var report strings.Builder
	must(push(&report, out, target))

	private := httptest.NewTLSServer(registry.New())
	defer private.Close()
	untrusted := private.Listener.Addr().String() + "/hyperccm:1.2.3"
	if err := push(&report, out, untrusted); err == nil || !strings.Contains(err.Error(), "SSL_CERT_FILE") {
		t.Errorf("the error for a private authority is %v", err)
	}

	// What was printed names the image by its digest.
	reference, err := name.NewDigest(strings.TrimSpace(strings.TrimPrefix(report.String(), "Pushed ")))
	must(err)
	for _, arch := range []string{"amd64", "arm64"} {
		image, err := remote.Image(reference, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		must(err)
		must(validate.Image(image))
	}
}
