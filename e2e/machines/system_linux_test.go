package machines

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/provider"
	"github.com/hyperccm/hyperccm/drivers/libvirt"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

const (
	webUUID      = "7cdc1f83-c56c-4e5e-9f1f-60b0072ec8e6"
	webMAC       = "52:54:00:00:00:01"
	sharedSocket = "/run/libvirt/libvirt-sock"
	// guardedByPolkit has the settings with which Debian and Fedora ship the daemon.
	guardedByPolkit = "auth_unix_rw = \"polkit\"\nauth_unix_ro = \"polkit\"\nunix_sock_rw_perms = \"0777\"\n"
)

// system is a host as people run it, with the system daemon, polkit and the user ccm, in namespaces of its own.
type system struct {
	t   *testing.T
	pid int
}

// startSystem takes the files to put under /etc.
func startSystem(t *testing.T, etc map[string]string) system {
	needMachines(t)
	folder := t.TempDir()
	for name, content := range etc {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o644))
	}
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	actions := filepath.Join(harness.Root(), "bin", "tools", "share", "polkit-1", "actions")
	first := exec.CommandContext(context.Background(), "system/init", folder, actions)
	first.Stdout, first.Stderr = log, log
	const namespaces = syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWNET
	first.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
	require.NoError(t, first.Start())
	t.Cleanup(func() {
		// The kernel ends every other process of the namespace with its first.
		require.NoError(t, first.Process.Kill())
		_ = first.Wait()
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the log of the host:\n%s", text)
		}
	})
	s := system{t: t, pid: first.Process.Pid}
	harness.Eventually(t, func() error {
		// Until it has made its mounts, the namespace shows this machine's own daemon, if there is one.
		if _, err := os.Stat(filepath.Join(folder, "started")); err != nil {
			return err
		}
		_, err := os.Stat(s.path(sharedSocket))
		return err
	})
	return s
}

// path returns where a file of the host is seen from outside.
func (s system) path(inside string) string { return fmt.Sprintf("/proc/%d/root%s", s.pid, inside) }

func (s system) write(path, content string) {
	require.NoError(s.t, os.WriteFile(s.path(path), []byte(content), 0o644))
}

func (s system) command(args ...string) *exec.Cmd {
	enter := []string{"--target", fmt.Sprint(s.pid), "--mount", "--pid", "--net"}
	return exec.CommandContext(s.t.Context(), "nsenter", append(enter, args...)...)
}

func (s system) run(args ...string) {
	s.t.Helper()
	output, err := s.command(args...).CombinedOutput()
	require.NoError(s.t, err, "%q:\n%s", args, output)
}

func (s system) virsh(args ...string) {
	s.t.Helper()
	s.run(append([]string{"virsh", "--connect=qemu:///system"}, args...)...)
}

// create has virsh make something from XML, with a command such as net-create.
func (s system) create(command, xml string) {
	s.write("/run/object.xml", xml)
	s.virsh(command, "/run/object.xml")
}

// createNetwork makes the network "lan", for which libvirt runs dnsmasq. An open network needs no firewall.
func (s system) createNetwork() {
	s.create("net-create", `<network><name>lan</name><forward mode='open'/><bridge name='virbr7' stp='off'/>
		<ip address='10.0.2.1' prefix='24'><dhcp><range start='10.0.2.50' end='10.0.2.99'/></dhcp></ip></network>`)
}

// createDomain starts "web" with no disk. Its firmware then asks for a lease, to boot from the network.
func (s system) createDomain() {
	s.create("define", fmt.Sprintf(domainXML, "web", webUUID, 32, "", nicOn("lan", webMAC)))
	s.virsh("start", "web")
}

func nicOn(network, mac string) string {
	const nic = `<interface type='network'><source network='%s'/><mac address='%s'/><model type='virtio'/></interface>`
	return fmt.Sprintf(nic, network, mac)
}

// check runs `hyperccm check` on the host as the user ccm, and returns the findings by their subjects.
func (s system) check(uri string, moreLines ...string) map[string]provider.Finding {
	s.run("cp", "--no-clobber", harness.Binary(), "/home/ccm/hyperccm")
	cloudConfig := fmt.Sprintf("provider: libvirt\nhosts: [{name: kvm1, uri: '%s'}]\n", uri)
	s.write("/home/ccm/cloud.yaml", cloudConfig+strings.Join(moreLines, "\n"))
	output, _ := s.command("setpriv", "--reuid=ccm", "--regid=ccm", "--clear-groups", "--reset-env",
		"/home/ccm/hyperccm", "check", "--cloud-config=/home/ccm/cloud.yaml", "--output=json").Output()
	var result struct{ Checks provider.Findings }
	require.NoError(s.t, json.Unmarshal(output, &result), "%s", output)
	findings := map[string]provider.Finding{}
	for _, finding := range result.Checks {
		findings[strings.TrimPrefix(finding.Subject, "host list libvirt: ")] = finding
	}
	return findings
}

// libvirtDriver is the driver with the optional interfaces that these tests use.
type libvirtDriver interface {
	core.Driver
	core.Watcher
	core.GuestNamer
	core.GuestAddresser
}

func openDriver(t *testing.T, uri string) libvirtDriver {
	file, err := config.Parse("cloud.yaml", fmt.Appendf(nil, "hosts: [{name: kvm1, uri: '%s'}]", uri))
	require.NoError(t, err)
	backend, err := libvirt.Open(file, provider.Instrument(libvirt.Name))
	require.NoError(t, err)
	return backend.Driver.(libvirtDriver)
}

func getWeb(t *testing.T, driver core.Driver) (core.VM, error) {
	ref, _ := driver.Parse("libvirt://" + webUUID)
	return driver.Get(t.Context(), ref)
}

// fromManual returns the block of docs/libvirt.md whose first line is a comment with this file's path.
func fromManual(t *testing.T, path string) string {
	page, err := os.ReadFile(filepath.Join(harness.Root(), "docs", "libvirt.md"))
	require.NoError(t, err)
	block := regexp.MustCompile("(?s)\n(?:#|//) " + regexp.QuoteMeta(path) + "\n(.*?)```").FindSubmatch(page)
	require.NotNil(t, block, "the manual does not show %s", path)
	return string(block[1])
}
