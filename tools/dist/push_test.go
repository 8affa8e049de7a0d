package main

import (
	"net/http/httptest"
	"path/filepath"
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
	out, content, target := t.TempDir(), filepath.Join("..", "..", "LICENSE"), server.Listener.Addr().String()+"/hyperccm:1.2.3"
	must(pack(out, "1.2.3", content, []string{"amd64=" + content, "arm64=" + content}))
	must(push(out, target))

	reference, err := name.ParseReference(target)
	must(err)
	for _, arch := range []string{"amd64", "arm64"} {
		image, err := remote.Image(reference, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		must(err)
		must(validate.Image(image))
	}
}
