package libvirt

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

func TestABadHostIsRefusedWithTheFix(t *testing.T) {
	junk := writeFiles(t, map[string]string{"cacert.pem": "SECRET", "clientcert.pem": "SECRET",
		"clientkey.pem": "SECRET", "empty": ""})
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
		"{name: a, uri: 'qemu://a/system?SECRET=1'}":                  "no parameters but name, pkipath",
		"{name: a, uri: 'qemu://a/system?tls_priority=NORMAL'}":       "remove tls_priority",
		"{name: a, uri: 'qemu+ssh://a/system?sshauth=agent'}":         "add privkey to sshauth",
		"{name: a, uri: 'qemu:///system?mode=SECRET'}":                "auto, direct or legacy",
		"{name: a, uri: 'qemu:///system?socket=%SECRET'}":             "the parameters cannot be read",
		"{name: a, uri: 'qemu://a/system?pkipath=" + junk + "/none'}": "cacert.pem cannot be read",
		"{name: a, uri: 'qemu://a/system?pkipath=" + junk + "'}":      "holds no certificate",
		overSSH("/none"):                                              "known_hosts cannot be read",
		overSSH("/cacert.pem"):                                        "known_hosts has a line that cannot be read",
		overSSH("/empty"):                                             "no private key",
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
	// Digests of these are in the records of Nodes.
	for uri, stored := range map[string]string{
		"qemu:///system?mode=direct":     "/var/run/libvirt/libvirt-sock qemu:///system",
		"qemu://kvm1/system":             "kvm1:16514 qemu:///system",
		"qemu+libssh://kvm1" + ssh + "a": "kvm1:22/var/run/libvirt/libvirt-sock qemu:///system",
	} {
		assert.Equal(t, []string{stored}, servers(uri))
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

func freePort(t *testing.T) uint16 {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	return listener.Addr().(*net.TCPAddr).AddrPort().Port()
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
	port := freePort(t)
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

func TestAHostsCertificateThatGoRefusesIsExplained(t *testing.T) {
	t.Parallel()
	for address, want := range map[string]string{
		"":          "has a CN but no subjectAltName",
		"192.0.2.1": "is for other names than the one in the uri",
	} {
		pki, err := libvirtd.NewPKI(address)
		require.NoError(t, err)
		port := freePort(t)
		startHost(t, pki, port)
		const text = "hosts: [{name: a, uri: 'test+tls://127.0.0.1:%d/default?PKIPath=%s;no_verify=0'}]"
		err = listErr(t, mustOpen(t, text, port, writeFiles(t, pki.ClientFiles())))
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "add the line `ip_address = \"127.0.0.1\"` to its certtool template")
	}
}

func TestADaemonThatLacksTheHypervisorSaysSo(t *testing.T) {
	t.Parallel()
	d := mustOpen(t, "hosts: [{name: a, uri: 'bhyve:///system?socket=%s'}]", startHost(t, nil, 0).Socket())
	// The daemon's answer races with the end of the connection.
	for range 20 {
		err := listErr(t, d)
		require.ErrorContains(t, err, `libvirt says "`)
		require.ErrorContains(t, err, "bhyve")
	}
}
