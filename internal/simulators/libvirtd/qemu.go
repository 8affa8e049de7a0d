package libvirtd

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	golibvirt "github.com/digitalocean/go-libvirt"
)

// FindQEMU says what to install if StartQEMU cannot work here.
func FindQEMU() error {
	if _, err := Find(); err != nil {
		return err
	}
	// Debian and Fedora each have the daemon's drivers in a folder of their own.
	debian, _ := filepath.Glob("/usr/lib/*/libvirt/connection-driver/libvirt_driver_qemu.so")
	fedora, _ := filepath.Glob("/usr/lib*/libvirt/connection-driver/libvirt_driver_qemu.so")
	if _, err := exec.LookPath("qemu-system-x86_64"); err != nil || len(debian)+len(fedora) == 0 {
		return errors.New("this needs QEMU; on Debian, install libvirt-daemon-driver-qemu and qemu-system-x86")
	}
	return nil
}

// StartQEMU is Start for real guests, with no TLS.
func StartQEMU() (*Daemon, error) { return Start(golibvirt.QEMUSession, nil, netip.AddrPort{}) }

// DefineQEMU defines a domain that needs no KVM, and has no disk and no network. More is further XML.
func (d *Daemon) DefineQEMU(name, uuid, more string) (golibvirt.Domain, error) {
	const domain = `<domain type='qemu'><name>%s</name><uuid>%s</uuid><memory unit='MiB'>32</memory>%s
		<os><type arch='x86_64' machine='pc'>hvm</type></os>
		<devices><controller type='usb' model='none'/><memballoon model='none'/></devices></domain>`
	return d.API.DomainDefineXML(fmt.Sprintf(domain, name, uuid, more))
}

// KillQEMU ends the process of one of this daemon's domains, as the kernel does when memory runs out.
func (d *Daemon) KillQEMU(name string) error {
	text, err := os.ReadFile(filepath.Join(d.Home, "libvirt", "qemu", "run", name+".pid"))
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return err
	}
	return syscall.Kill(pid, syscall.SIGKILL)
}

// Migrate moves a running QEMU domain through the target's socket. As by default in
// virsh, it stays defined on the source, and is transient on a target that did not have it.
func (d *Daemon) Migrate(domain golibvirt.Domain, target *Daemon) error {
	const flags = golibvirt.MigrateLive | golibvirt.MigratePeer2peer | golibvirt.MigrateTunnelled
	uri := golibvirt.OptString{"qemu+unix:///session?socket=" + target.Socket()}
	_, err := d.API.DomainMigratePerform3Params(domain, uri, nil, nil, flags)
	return err
}
