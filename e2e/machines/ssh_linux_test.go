package machines

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

const unguarded = "auth_unix_rw = \"none\"\nauth_unix_ro = \"none\"\nunix_sock_rw_perms = \"0777\"\n"

// keys is a folder with the keys "host", "other", "user" and "authority", and certificates for the host and the user.
type keys string

func newKeys(t *testing.T) keys {
	k := keys(t.TempDir())
	// Go prefers the kind of the host's other key, which known_hosts does not have.
	kinds := map[string]string{"host": "ed25519", "other": "ecdsa", "user": "ed25519", "authority": "rsa"}
	for name, kind := range kinds {
		run(t, harness.Tool("ssh-keygen"), "-q", "-N", "", "-t", kind, "-f", k.path(name))
	}
	run(t, "cp", k.path("user"), k.path("certified"))
	run(t, "cp", k.path("user.pub"), k.path("certified.pub"))
	sign := []string{"-q", "-s", k.path("authority"), "-I", "test", "-n"}
	run(t, harness.Tool("ssh-keygen"), append(sign, "127.0.0.1", "-h", k.path("host.pub"))...)
	run(t, harness.Tool("ssh-keygen"), append(sign, "ccm", k.path("certified.pub"))...)
	return k
}

func (k keys) path(name string) string { return filepath.Join(string(k), name) }

func (k keys) public(t *testing.T, name string) string {
	text, err := os.ReadFile(k.path(name + ".pub"))
	require.NoError(t, err)
	return string(text)
}

// serveSSH runs OpenSSH's server on the host for each connection to a port of ours, and counts those.
func (s system) serveSSH(t *testing.T, k keys, settings string) (port int, logins *atomic.Int64) {
	file := harness.WriteFile(t, "sshd_config", fmt.Sprintf("%s\nHostKey %s\nHostKey %s\nHostCertificate %s\n",
		settings, k.path("other"), k.path("host"), k.path("host-cert.pub"))+"AuthorizedKeysFile /home/ccm/keys\n")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	context.AfterFunc(t.Context(), func() { listener.Close() })
	log := filepath.Join(t.TempDir(), "log")
	t.Cleanup(func() {
		if text, _ := os.ReadFile(log); t.Failed() {
			t.Logf("the log of sshd:\n%s", text)
		}
	})
	logins = new(atomic.Int64)
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			logins.Add(1)
			socket, _ := client.(*net.TCPConn).File()
			server := s.command(harness.Tool("sshd"), "-i", "-f", file, "-E", log)
			server.Stdin, server.Stdout = socket, socket
			if server.Start() == nil {
				go server.Wait() //nolint:errcheck // The client sees how it ends.
			}
			socket.Close()
			client.Close()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port, logins
}

func TestConnectionsThroughOpenSSH(t *testing.T) {
	s := startSystem(t, map[string]string{"libvirt/libvirtd.conf": unguarded})
	s.createNetwork()
	s.createDomain()
	k := newKeys(t)
	user, host := k.public(t, "user"), k.public(t, "host")
	authority := k.public(t, "authority")
	const noForwarding = "AllowTcpForwarding no"
	readOnlyKey := strings.Replace(fromManual(t, "~ccm/.ssh/authorized_keys"), "ssh-ed25519 AAAA… hyperccm\n", user, 1)

	for name, c := range map[string]struct {
		transport, key, parameters       string
		settings, authorized, knownHosts string
		modular, readOnly                bool
		want                             string
	}{
		"the defaults":                {},
		"a key that may only forward": {authorized: `command="/bin/false" ` + user},
		"no forwarding":               {settings: noForwarding},
		"no forwarding, by netcat":    {settings: noForwarding, parameters: "&proxy=netcat"},
		"no forwarding to a socket": {
			settings: noForwarding, parameters: "&socket=" + sharedSocket + "-ro", readOnly: true,
		},
		"only virtqemud":              {modular: true, authorized: `command="/bin/false" ` + user},
		"only virtqemud, by helper":   {modular: true, settings: noForwarding},
		"only virtqemud, by netcat":   {modular: true, settings: noForwarding, parameters: "&proxy=netcat"},
		"libssh":                      {transport: "libssh", parameters: "&sshauth=privkey&known_hosts_verify=normal"},
		"libssh2":                     {transport: "libssh2", parameters: "&SSHAuth=agent,privkey&no_tty=1"},
		"a host's authority":          {knownHosts: "@cert-authority * " + authority},
		"an authority beside the key": {knownHosts: "@cert-authority * " + user + "* " + host},
		"a user's certificate":        {key: "certified", authorized: "cert-authority " + authority},
		"the manual's key":            {authorized: readOnlyKey, readOnly: true},

		"neither forwarding nor a shell": {
			settings: noForwarding + "\nForceCommand /usr/sbin/nologin", want: "Forwarding needs AllowTcpForwarding",
		},
		"another socket":      {parameters: "&socket=/run/none", want: "No such file or directory"},
		"an unknown host":     {knownHosts: "kvm9 " + host, want: "not in known_hosts"},
		"another host key":    {knownHosts: "* " + user, want: "not in known_hosts"},
		"another authority":   {knownHosts: "@cert-authority * " + user, want: "certificate is not accepted"},
		"a revoked key":       {knownHosts: "* " + host + "@revoked * " + host, want: "@revoked"},
		"an unauthorized key": {authorized: host, want: "authorized_keys"},
	} {
		t.Run(name, func(t *testing.T) {
			if c.modular {
				s.run("mv", sharedSocket, "/run/libvirt/virtqemud-sock")
				defer s.run("mv", "/run/libvirt/virtqemud-sock", sharedSocket)
			}
			s.write("/home/ccm/keys", cmp.Or(c.authorized, user))
			port, _ := s.serveSSH(t, k, c.settings)
			known := harness.WriteFile(t, "known", cmp.Or(c.knownHosts, fmt.Sprintf("[127.0.0.1]:%d %s", port, host)))
			driver := openDriver(t, fmt.Sprintf("qemu+%s://ccm@127.0.0.1:%d/system?keyfile=%s&known_hosts=%s%s",
				cmp.Or(c.transport, "ssh"), port, k.path(cmp.Or(c.key, "user")), url.QueryEscape(known), c.parameters))
			web, err := getWeb(t, driver)
			if c.want != "" {
				assert.ErrorContains(t, err, c.want)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, core.Running, web.State)
			rights := driver.(core.Checker).CheckRights(t.Context(), web)
			lacksAny := slices.ContainsFunc(rights, func(right core.Right) bool { return right.Err != nil })
			assert.Equal(t, c.readOnly, lacksAny, "%v", rights)
		})
	}
}

type noSink struct{ core.Sink }

func (noSink) SetHosts(core.Scope, []core.Host) {}
func (noSink) Status(core.Scope, error)         {}

func TestARefusedKeyIsTriedOnlyAFewTimesInAMinute(t *testing.T) {
	s := startSystem(t, nil)
	t.Parallel()
	k := newKeys(t)
	port, logins := s.serveSSH(t, k, "")
	known := harness.WriteFile(t, "known", "* "+k.public(t, "host"))
	const uri = "qemu+ssh://ccm@127.0.0.1:%d/system?keyfile=%s&known_hosts=%s"
	driver := openDriver(t, fmt.Sprintf(uri, port, k.path("user"), known))

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var callers sync.WaitGroup
	callers.Go(func() { driver.Watch(ctx, noSink{}) })
	for ctx.Err() == nil {
		_, err := getWeb(t, driver)
		require.Error(t, err)
		require.Error(t, driver.(core.Rotator).Probe(t.Context(), ""))
		harness.Elapse(ctx, 100*time.Millisecond)
	}
	callers.Wait()
	assert.GreaterOrEqual(t, logins.Load(), int64(2))
	assert.LessOrEqual(t, logins.Load(), int64(3))
}
