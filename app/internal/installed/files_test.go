package installed

import (
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
)

func TestMountOfFindsTheInnermostVolume(t *testing.T) {
	mounts := []v1.VolumeMount{
		{Name: "inner", MountPath: "/etc/a/b/"}, {Name: "outer", MountPath: "/etc/a"},
		{Name: "one-file", MountPath: "/etc/cloud.conf", SubPath: "key"},
	}
	for file, want := range map[string]string{
		"/etc/a/x": "outer x", "/etc/a/b/x": "inner x", "/etc/a/bb": "outer bb", "/etc/cloud.conf": "one-file key",
		"/etc/ab": " ", "/etc/a/../passwd": " ", "relative": " ",
	} {
		mount, inner, found := MountOf(mounts, file)
		assert.Equal(t, want, mount.Name+" "+inner, file)
		assert.Equal(t, want != " ", found, file)
	}
}

func TestImageName(t *testing.T) {
	for image, want := range map[string]string{
		"localhost:5000/team/hyperccm:1.2": "hyperccm", "hyperccm@sha256:00": "hyperccm",
		"example.com/hyperccm/other": "other",
	} {
		assert.Equal(t, want, imageName(image), image)
	}
}
