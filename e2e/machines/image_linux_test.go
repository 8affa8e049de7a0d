package machines

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// image is what a guest boots from.
type image struct{ kernel, initrd, disk string }

// diskModules are the kernel modules for the guest's disk, in the order in which they must be loaded.
var diskModules = []string{
	"virtio_ring", "virtio", "virtio_pci_modern_dev", "virtio_pci_legacy_dev", "virtio_pci", "virtio_blk",
}

// buildImage unpacks Debian's packages, and adds the files of ./guest and a kubelet. It mounts nothing.
func buildImage(t *testing.T, folder string) image {
	root := t.TempDir()
	require.NoError(t, os.Chmod(root, 0o755))
	for _, deb := range glob(t, os.Getenv(packagesVariable), "*.deb") {
		run(t, "dpkg-deb", "--extract", deb, root)
	}
	require.NoError(t, os.RemoveAll(filepath.Join(root, "usr", "share")))
	for _, empty := range []string{"proc", "sys", "dev", "run", "tmp", "var/log"} {
		require.NoError(t, os.MkdirAll(filepath.Join(root, empty), 0o755))
	}
	require.NoError(t, os.Symlink("/run", filepath.Join(root, "var", "run")))
	run(t, "cp", "--recursive", "guest/.", root)
	run(t, "cp", "--dereference", harness.Kubernetes("kubelet"), filepath.Join(root, "usr", "bin"))
	addLibraries(t, root)

	busybox := filepath.Join(root, "bin", "busybox")
	for applet := range strings.FieldsSeq(run(t, busybox, "--list")) {
		if err := os.Symlink("busybox", filepath.Join(root, "bin", applet)); !os.IsExist(err) {
			require.NoError(t, err)
		}
	}
	run(t, busybox, "depmod", "-b", root, filepath.Base(glob(t, root, "lib/modules/*")[0]))
	require.NoError(t, os.WriteFile(filepath.Join(root, "pause.tar"), pauseImage(t, busybox), 0o644))

	built := image{
		kernel: filepath.Join(folder, "kernel"),
		initrd: filepath.Join(folder, "initrd"),
		disk:   filepath.Join(folder, "disk"),
	}
	run(t, "mv", glob(t, root, "boot/vmlinuz-*")[0], built.kernel)
	buildInitrd(t, root, built.initrd)
	run(t, "mke2fs", "-q", "-t", "ext4", "-d", root, built.disk, "3G")
	return built
}

func glob(t *testing.T, folder, pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(folder, pattern))
	require.NoError(t, err)
	require.NotEmpty(t, paths, "%s has no %s", folder, pattern)
	return paths
}

// addLibraries copies the guest's shared libraries from the host, which has the same Debian release as the packages.
func addLibraries(t *testing.T, root string) {
	programs := []string{
		"bin/mount", "usr/bin/containerd", "usr/bin/ctr", "usr/bin/kubelet", "usr/sbin/runc", "usr/sbin/qemu-ga",
	}
	for _, program := range programs {
		// The exit code of ldd says only whether the program is static.
		listing := run(t, "sh", "-c", `ldd "$0" || true`, filepath.Join(root, program))
		require.NotRegexp(t, "not found|No such file", listing, program)
		for _, library := range regexp.MustCompile(`\s(/\S+) \(0x`).FindAllStringSubmatch(listing, -1) {
			run(t, "cp", "--dereference", "--parents", library[1], root)
		}
	}
}

func buildInitrd(t *testing.T, root, path string) {
	folder := t.TempDir()
	for _, empty := range []string{"bin", "dev", "root", "modules"} {
		require.NoError(t, os.Mkdir(filepath.Join(folder, empty), 0o755))
	}
	run(t, "cp", filepath.Join(root, "bin", "busybox"), filepath.Join(folder, "bin"))
	run(t, "mv", filepath.Join(root, "initrd-init"), filepath.Join(folder, "init"))
	for i, module := range diskModules {
		run(t, "cp", glob(t, root, "lib/modules/*/kernel/drivers/*/"+module+".ko")[0],
			filepath.Join(folder, "modules", fmt.Sprint(i)))
	}
	run(t, "sh", "-c", `cd "$0" && find . | bin/busybox cpio -o -H newc >"$1"`, folder, path)
}

// pauseImage returns the image of a Pod's sandbox, as `docker save` would write it.
func pauseImage(t *testing.T, busybox string) []byte {
	program, err := os.ReadFile(busybox)
	require.NoError(t, err)
	layer := archive(t, fstest.MapFS{"sleep": {Data: program, Mode: 0o755}})
	const config = `{"architecture": "amd64", "os": "linux", "config": {"Entrypoint": ["/sleep", "86400"]}, ` +
		`"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`
	return archive(t, fstest.MapFS{
		"layer.tar":   {Data: layer},
		"config.json": {Data: fmt.Appendf(nil, config, sha256.Sum256(layer))},
		"manifest.json": {Data: []byte(`[{"Config": "config.json", "RepoTags": ["localhost/pause:1"], ` +
			`"Layers": ["layer.tar"]}]`)},
	})
}

func archive(t *testing.T, files fstest.MapFS) []byte {
	var packed bytes.Buffer
	writer := tar.NewWriter(&packed)
	require.NoError(t, writer.AddFS(files))
	require.NoError(t, writer.Close())
	return packed.Bytes()
}
