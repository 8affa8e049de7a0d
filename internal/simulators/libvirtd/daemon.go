// Package libvirtd runs the real libvirt daemon for tests, the demo and the benchmark. Each daemon
// is a session of its own in a scratch folder, so it changes nothing on the machine.
package libvirtd

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"
	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
)

// nobody is the user that runs the daemon when we are root. Run by root, it would be the machine's system daemon.
const nobody = 65534

// Daemon is one host.
type Daemon struct {
	// API is the test's own connection.
	API *golibvirt.Libvirt
	// Home is a folder that the daemon and its guests can write.
	Home string

	uri     golibvirt.ConnectURI
	args    []string
	command *exec.Cmd
}

// Find returns the path of libvirtd, or says how to get it.
func Find() (string, error) {
	for _, name := range []string{"libvirtd", "/usr/sbin/libvirtd"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("this needs libvirtd; on Debian, install libvirt-daemon")
}

// Start starts a daemon, and connects to one of its hypervisors. With a PKI, it also listens for TLS at the address.
func Start(uri golibvirt.ConnectURI, pki *PKI, address netip.AddrPort) (_ *Daemon, err error) {
	binary, err := Find()
	if err != nil {
		return nil, err
	}
	// The path of a socket has room for about 100 bytes, which TMPDIR may use up.
	home, err := os.MkdirTemp("/tmp", "libvirtd-")
	if err != nil {
		return nil, err
	}
	d := &Daemon{Home: home, uri: uri, args: []string{binary}}
	defer func() {
		if err != nil {
			log, _ := os.ReadFile(d.logFile())
			err = errors.Join(fmt.Errorf("starting libvirtd: %w\n%s", err, log), d.Close())
		}
	}()

	const settings = ".config/libvirt/libvirtd.conf"
	files := map[string]string{
		".config/libvirt/qemu.conf": "stdio_handler = \"file\"\nmax_core = 0\n",
		// A domain migrates only between hosts whose UUIDs differ.
		settings: fmt.Sprintf("host_uuid = %q\n", uuid.NewString()),
	}
	if pki != nil {
		d.args = append(d.args, "--listen")
		files["ca.pem"] = pki.Authority
		files["cert.pem"], files["key.pem"] = pki.Server.Certificate, pki.Server.Key
		files[settings] += fmt.Sprintf(
			"listen_addr = \"%s\"\ntls_port = \"%d\"\n"+
				"ca_file = \"%s/ca.pem\"\ncert_file = \"%[3]s/cert.pem\"\nkey_file = \"%[3]s/key.pem\"\n",
			address.Addr(), address.Port(), home)
	}
	for name, content := range files {
		path := filepath.Join(d.Home, name)
		err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600))
		if err != nil {
			return nil, err
		}
	}
	if err := d.Own(d.Home); err != nil {
		return nil, err
	}
	if err := d.run(); err != nil {
		return nil, err
	}
	return d, nil
}

// Restart ends the daemon alone, and starts it again. QEMU guests run on, but in-memory domains are lost.
func (d *Daemon) Restart() error {
	d.API = nil
	if err := d.kill(); err != nil {
		return err
	}
	return d.run()
}

// run starts the process, and waits until it answers.
func (d *Daemon) run() error {
	log, err := os.Create(d.logFile())
	if err != nil {
		return err
	}
	defer log.Close()
	d.command = exec.CommandContext(context.Background(), d.args[0], d.args[1:]...)
	d.command.Stdout, d.command.Stderr = log, log
	d.command.Dir = d.Home
	d.command.Env = []string{"HOME=" + d.Home, "XDG_RUNTIME_DIR=" + d.Home, "PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	// A Ctrl-C in the demo reaches the demo alone, which then stops things in order.
	d.command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if os.Geteuid() == 0 {
		d.command.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	if err := d.command.Start(); err != nil {
		return err
	}
	var refusal error
	answers := func(context.Context) (bool, error) {
		api := golibvirt.NewWithDialer(dialers.NewLocal(dialers.WithSocket(d.Socket())))
		if refusal = api.ConnectToURI(d.uri); refusal == nil {
			d.API = api
		}
		return refusal == nil, nil
	}
	// The last refusal says more than the timeout does.
	_ = wait.PollUntilContextTimeout(context.Background(), 50*time.Millisecond, time.Minute, true, answers)
	return refusal
}

func (d *Daemon) kill() error {
	if d.command == nil || d.command.Process == nil {
		return nil
	}
	err := d.command.Process.Kill()
	_ = d.command.Wait() // It reports only that the daemon was killed.
	return err
}

// Own gives a file or a whole folder to the daemon's user.
func (d *Daemon) Own(path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return exec.CommandContext(context.Background(), "chown", "-R", fmt.Sprintf("%d:%[1]d", nobody), path).Run()
}

// Socket returns the path of the daemon's socket.
func (d *Daemon) Socket() string { return filepath.Join(d.Home, "libvirt", "libvirt-sock") }

func (d *Daemon) logFile() string { return filepath.Join(d.Home, "log") }

// Close ends the daemon and its guests, which would outlive it, and removes its folder.
func (d *Daemon) Close() error {
	var failures []error
	if d.API != nil {
		running, _, err := d.API.ConnectListAllDomains(1, golibvirt.ConnectListDomainsActive)
		failures = append(failures, err)
		for _, domain := range running {
			failures = append(failures, d.API.DomainDestroy(domain))
		}
	}
	return errors.Join(append(failures, d.kill(), os.RemoveAll(d.Home))...)
}
