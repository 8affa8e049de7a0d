package libvirt

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

func TestABadHostIsRefusedWithTheFix(t *testing.T) {
	junk := writeFiles(t, map[string]string{"cacert.pem": "SECRET", "clientcert.pem": "SECRET",
		"clientkey.pem": "SECRET"})
	overSSH := func(knownHosts string) string {
		query := "known_hosts=" + junk + knownHosts + "&keyfile=" + junk + "/clientkey.pem"
		return "{name: a, uri: 'qemu+ssh://a/system?" + query + "'}"
	}
	const first = "{name: a, uri: 'qemu:///system'},\n"
	for hosts, want := range map[string]string{
		"":                                                            "list at least one host",
		"{uri: 'qemu:///system'}":                                     "hosts[0].name",
		"{name: a b, uri: 'qemu:///system'}":                          "it becomes a label",
		"{name: a}":                                                   "write a connection URI",
		"{name: a, uri: kvm1.example.com}":                            "write a connection URI",
		"{name: a, uri: 'qemu+tcp://a/system'}":                       "only by +unix, +tls or +ssh",
		"{name: a, uri: 'qemu+unix://a/system'}":                      "remove the host name",
		"{name: a, uri: 'qemu+tls:///system'}":                        "the host name is missing",
		"{name: a, uri: 'qemu:///session'}":                           "add ?socket=",
		"{name: a, uri: 'qemu+ssh://a/system'}":                       "keyfile=<path>&known_hosts=<path>",
		"{name: a, uri: 'qemu+ssh://me:SECRET@a/system'}":             "a password is not supported",
		"{name: a, uri: 'qemu://a/system?no_verify=1'}":               "always verifies",
		"{name: a, uri: 'qemu://a/system?SECRET=1'}":                  "no parameters but pkipath",
		"{name: a, uri: 'qemu://a/system?pkipath=" + junk + "/none'}": "cacert.pem cannot be read",
		"{name: a, uri: 'qemu://a/system?pkipath=" + junk + "'}":      "holds no certificate",
		overSSH("/none"):                                              "known_hosts cannot be read",
		overSSH("/cacert.pem"):                                        "no private key",
		first + "{name: A, uri: 'qemu:///system?socket=/b'}":          "f:2: hosts[1].name: line 1 has this name too",
		first + "{name: b, uri: 'qemu+unix:///system'}":               "line 1 leads to this host too",
	} {
		_, err := open("hosts: [" + hosts + "]")
		if assert.ErrorContains(t, err, want, hosts) {
			assert.NotContains(t, err.Error(), "SECRET")
		}
	}
}

func TestAServerIsSpeltInOneWay(t *testing.T) {
	servers := func(uri string) []string {
		file, err := config.Parse("f", []byte("hosts: [{name: a, uri: '"+uri+"'}]"))
		require.NoError(t, err)
		file.Offline = true
		backend, err := Open(file, nil)
		require.NoError(t, err)
		return backend.Driver.(*driver).Servers(scope)
	}
	const ssh = "/system?known_hosts=/h&keyfile="
	for one, other := range map[string]string{
		"qemu:///system":              "qemu+unix:///system?socket=/var/run//libvirt/libvirt-sock",
		"qemu://kvm1/system":          "qemu+tls://KVM1:16514/system?pkipath=/other",
		"qemu+ssh://kvm1" + ssh + "a": "qemu+ssh://ccm@kvm1:22" + ssh + "b",
	} {
		assert.Equal(t, servers(one), servers(other))
	}
	assert.NotEqual(t, servers("qemu://kvm1/system"), servers("qemu://kvm2/system"))
}

func writeFiles(t *testing.T, files map[string]string) (folder string) {
	folder = t.TempDir()
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
	}
	return folder
}

func listen(t *testing.T) net.Listener {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener
}

func listErr(t *testing.T, d *driver) error {
	_, err := d.List(t.Context(), scope)
	return err
}

func TestASocketThatIsNotLibvirtsIsNamed(t *testing.T) {
	l := newLab(t)
	l.kvm1.proxy.Break(libvirtd.NotLibvirt)
	assert.ErrorContains(t, listErr(t, l.driver), `host "kvm1": the answer is not libvirt's`)
	missing := mustOpen(t, "hosts: [{name: a, uri: 'qemu:///system?socket=%s/none'}]", t.TempDir())
	assert.ErrorContains(t, listErr(t, missing), `host "a": libvirtd cannot be reached (no such file or directory)`)
}

func TestTLSVerifiesBothSidesAndRotates(t *testing.T) {
	t.Parallel()
	pki, err := libvirtd.NewPKI("127.0.0.1")
	require.NoError(t, err)
	strangers, err := libvirtd.NewPKI("127.0.0.1")
	require.NoError(t, err)
	free := listen(t)
	require.NoError(t, free.Close())
	port := free.Addr().(*net.TCPAddr).AddrPort().Port()
	startHost(t, pki, port).run("web", webUUID)
	// The second host is always down.
	absent := t.TempDir() + "/none"
	with := func(authority, client *libvirtd.PKI) *driver {
		files := client.ClientFiles()
		files["cacert.pem"] = authority.Authority
		const text = "hosts: [{name: a, uri: 'test+tls://127.0.0.1:%d/default?pkipath=%s'}, " +
			"{name: b, uri: 'test:///default?socket=%s'}]"
		return mustOpen(t, text, port, writeFiles(t, files), absent)
	}

	assert.ErrorContains(t, with(strangers, pki).Probe(t.Context(), scope), "the host's certificate is not trusted")
	running, next := with(pki, strangers), with(pki, pki)
	assert.ErrorContains(t, running.Probe(t.Context(), scope), "refuses the client certificate")
	_, err = running.Get(t.Context(), webRef)
	require.ErrorContains(t, err, "refuses the client certificate")

	require.NoError(t, next.Probe(t.Context(), scope))
	assert.False(t, running.ReloadHosts(next))
	assert.Equal(t, running.Servers(scope), next.Servers(scope))
	_, err = running.Get(t.Context(), webRef)
	require.ErrorContains(t, err, "refuses the client certificate", "only Rotate replaces credentials")
	running.Rotate(scope, next)
	vm, err := running.Get(t.Context(), webRef)
	require.NoError(t, err)
	assert.Equal(t, "web Running on a", summary(vm))
}

// serveSSH lets one key in as the user ccm, and forwards to sockets as OpenSSH does.
func serveSSH(t *testing.T, authorized ssh.PublicKey, hostKeys ...ssh.Signer) (address string) {
	settings := &ssh.ServerConfig{}
	settings.PublicKeyCallback = func(client ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if client.User() != "ccm" || string(key.Marshal()) != string(authorized.Marshal()) {
			return nil, errors.New("not authorized")
		}
		return &ssh.Permissions{}, nil
	}
	for _, key := range hostKeys {
		settings.AddHostKey(key)
	}
	listener := listen(t)
	context.AfterFunc(t.Context(), func() { listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			context.AfterFunc(t.Context(), func() { client.Close() })
			go forwardSockets(t.Context(), client, settings)
		}
	}()
	return listener.Addr().String()
}

func forwardSockets(ctx context.Context, client net.Conn, settings *ssh.ServerConfig) {
	_, channels, requests, err := ssh.NewServerConn(client, settings)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for asked := range channels {
		var to struct {
			Socket string
			Rest   []byte `ssh:"rest"`
		}
		_ = ssh.Unmarshal(asked.ExtraData(), &to)
		daemon, err := new(net.Dialer).DialContext(ctx, "unix", to.Socket)
		if err != nil {
			_ = asked.Reject(ssh.ConnectionFailed, "open failed")
			continue
		}
		context.AfterFunc(ctx, func() { _ = daemon.Close() })
		if channel, _, err := asked.Accept(); err == nil {
			go func() { _, _ = io.Copy(channel, daemon) }()
			go func() { _, _ = io.Copy(daemon, channel) }()
		}
	}
}

func newSSHKey(t *testing.T) (signer ssh.Signer, file string) {
	_, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	signer, err = ssh.NewSignerFromKey(key)
	require.NoError(t, err)
	block, err := ssh.MarshalPrivateKey(key, "")
	require.NoError(t, err)
	return signer, string(pem.EncodeToMemory(block))
}

func TestSSHVerifiesTheHostsKey(t *testing.T) {
	t.Parallel()
	host := startHost(t, nil, 0)
	hostKey, _ := newSSHKey(t)
	userKey, userFile := newSSHKey(t)
	strangersKey, strangersFile := newSSHKey(t)
	// Go prefers this kind of key, which known_hosts does not have.
	preferred, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	preferredKey, err := ssh.NewSignerFromKey(preferred)
	require.NoError(t, err)
	address := serveSSH(t, userKey.PublicKey(), preferredKey, hostKey)
	known := knownhosts.Line([]string{address}, hostKey.PublicKey())
	mistaken := knownhosts.Line([]string{address}, strangersKey.PublicKey())

	for name, c := range map[string]struct{ key, knownHosts, socket, want string }{
		"all is well":         {userFile, known, host.Socket(), ""},
		"an unknown host":     {userFile, "", host.Socket(), "not in known_hosts"},
		"another host key":    {userFile, mistaken, host.Socket(), "not in known_hosts"},
		"an unauthorized key": {strangersFile, known, host.Socket(), "authorized_keys"},
		"another socket":      {userFile, known, host.Home + "/none", "cannot reach libvirt's socket"},
	} {
		folder := writeFiles(t, map[string]string{"key": c.key, "known_hosts": c.knownHosts})
		uri := fmt.Sprintf("test+ssh://ccm@%s/default?socket=%s&keyfile=%s/key&known_hosts=%[3]s/known_hosts",
			address, c.socket, folder)
		if err := listErr(t, mustOpen(t, "hosts: [{name: a, uri: '%s'}]", uri)); c.want == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorContains(t, err, c.want, name)
		}
	}
}
