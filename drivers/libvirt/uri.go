package libvirt

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/hyperccm/hyperccm/config"
)

const (
	systemFolder = "/var/run/libvirt"
	// sharedSocket is libvirtd's, or virtproxyd's where each hypervisor has a daemon of its own.
	sharedSocket = "libvirt-sock"
)

// parameters holds, for each transport, those of libvirt's URI parameters that we take.
var parameters = map[string][]string{
	"unix": {"name", "socket", "mode"},
	"tls":  {"name", "pkipath", "mode", "no_verify"},
	"ssh": {
		"name", "socket", "mode", "keyfile", "known_hosts", "known_hosts_verify", "sshauth", "proxy", "netcat",
		"no_tty", "no_verify",
	},
}

// handshake turns a connection that was dialled into one to the daemon.
type handshake func(net.Conn) (net.Conn, error)

// access is the way to one daemon, with the credentials for it.
type access struct {
	// network and one of the addresses are dialled.
	network   string
	addresses []string
	// handshake is nil for a local socket, which needs none.
	handshake handshake
	// uri is the daemon's own name for its hypervisor, such as qemu:///system.
	uri string
	// place is where the daemon listens. A digest of it is stored on Nodes, so its spelling must stay.
	place string
}

// server is the same for two URIs that differ only in their credentials, or in the case of the host name.
func (a *access) server() string { return a.place + " " + a.uri }

// connectionURI is a URI that has been checked.
type connectionURI struct {
	*url.URL
	hypervisor, transport string
	// query has its names in lower case, as libvirt takes them in any.
	query map[string]string
}

// readURI parses a URI, and reads the files that it names. Its errors do not quote it, as it may hold a password.
func readURI(file *config.File, text string) (_ *access, err error) {
	uri, err := parseURI(text)
	if err != nil {
		return &access{}, err
	}
	a := &access{network: "tcp", uri: cmp.Or(uri.query["name"], uri.hypervisor+"://"+uri.Path)}
	socket := path.Clean(cmp.Or(uri.query["socket"], path.Join(systemFolder, sharedSocket)))
	switch uri.transport {
	case "unix":
		a.network, a.addresses = "unix", uri.sockets()
		a.place = socket
		if file.Pod != nil && !file.Offline {
			err = errors.New("only the Pod has this socket, and none of this machine is opened for " +
				"a cloud-config from a cluster; give one of your own with --cloud-config")
		}
	case "tls":
		a.addresses = []string{net.JoinHostPort(uri.Hostname(), cmp.Or(uri.Port(), "16514"))}
		a.place = strings.ToLower(a.addresses[0])
		if !file.Offline {
			a.handshake, err = tlsHandshake(file, uri.Hostname(), uri.query["pkipath"])
		}
	default:
		a.addresses = []string{net.JoinHostPort(uri.Hostname(), cmp.Or(uri.Port(), "22"))}
		a.place = strings.ToLower(a.addresses[0]) + socket
		if uri.sockets() == nil {
			a.place += " " + uri.user() // Each user has a session of their own.
		}
		if !file.Offline {
			a.handshake, err = sshHandshake(file, uri, a)
		}
	}
	return a, err
}

func parseURI(text string) (connectionURI, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme == "" || parsed.Path == "" {
		return connectionURI{}, errors.New("write a connection URI, " +
			"such as qemu+tls://kvm1.example.com/system or qemu+unix:///system")
	}
	uri := connectionURI{URL: parsed, query: map[string]string{}}
	uri.hypervisor, uri.transport, _ = strings.Cut(uri.Scheme, "+")
	// As in libvirt, a URI that names no transport is local, or else uses TLS.
	switch {
	case uri.transport == "" && uri.Host == "":
		uri.transport = "unix"
	case uri.transport == "":
		uri.transport = "tls"
	case uri.transport == "libssh" || uri.transport == "libssh2":
		uri.transport = "ssh"
	}
	// libvirt takes a semicolon between parameters too.
	query, err := url.ParseQuery(strings.ReplaceAll(uri.RawQuery, ";", "&"))
	if err != nil {
		return uri, errors.New("the parameters cannot be read; write a % in them as %25")
	}
	for name := range query {
		uri.query[strings.ToLower(name)] = query.Get(name)
	}
	return uri, cmp.Or(uri.checkPlace(), uri.checkParameters())
}

func (u connectionURI) checkPlace() error {
	_, hasPassword := u.User.Password()
	switch {
	case parameters[u.transport] == nil:
		return errors.New("hyperccm connects only by +unix, +tls or +ssh, which show who is at the other end; " +
			"choose one of them")
	case hasPassword:
		return errors.New("a password is not supported; remove it, and use a key or a certificate")
	case u.transport == "unix" && u.Host != "":
		return errors.New("+unix is for this machine; remove the host name, or use +tls or +ssh")
	case u.transport != "unix" && u.Hostname() == "":
		return errors.New("the host name is missing; write it as in qemu+tls://kvm1.example.com/system")
	case u.transport == "unix" && u.sockets() == nil:
		return errors.New("a session daemon has no fixed socket; add ?socket=<path>")
	}
	return nil
}

func (u connectionURI) checkParameters() error {
	isOneOf := func(name string, values ...string) bool {
		return u.query[name] == "" || slices.Contains(values, u.query[name])
	}
	switch methods := cmp.Or(u.query["sshauth"], "privkey"); {
	case !isOneOf("no_verify", "0") || !isOneOf("known_hosts_verify", "normal"):
		return errors.New("hyperccm always verifies the host; remove no_verify and known_hosts_verify")
	case !slices.Contains(strings.Split(methods, ","), "privkey"):
		return errors.New("hyperccm logs in only with a key file; add privkey to sshauth, or remove sshauth")
	case u.transport == "ssh" && (u.query["keyfile"] == "" || u.query["known_hosts"] == ""):
		return errors.New("+ssh needs its key and the host's; add ?keyfile=<path>&known_hosts=<path>")
	case u.query["command"] != "":
		return errors.New("hyperccm has its own SSH client, and runs no program; remove command")
	case u.query["tls_priority"] != "":
		return errors.New("hyperccm uses TLS 1.2 or later, and cannot read a GnuTLS priority; " +
			"remove tls_priority, and set it in the host's libvirtd.conf")
	case !isOneOf("mode", "auto", "direct", "legacy"):
		return errors.New("write mode as auto, direct or legacy")
	case !isOneOf("proxy", "auto", "native", "netcat"):
		return errors.New("write proxy as auto, native or netcat")
	}
	for name := range u.query {
		if !slices.Contains(parameters[u.transport], name) {
			return fmt.Errorf("+%s takes no parameters but %s; remove the others",
				u.transport, strings.Join(parameters[u.transport], ", "))
		}
	}
	return nil
}

func (u connectionURI) user() string { return cmp.Or(u.User.Username(), "root") }

// sockets returns where the daemon may listen, in the order of libvirt's own client.
// It returns nil for a session, whose socket only its host knows.
func (u connectionURI) sockets() []string {
	own, shared := path.Join(systemFolder, "virt"+u.hypervisor+"d-sock"), path.Join(systemFolder, sharedSocket)
	switch {
	case u.query["socket"] != "":
		return []string{path.Clean(u.query["socket"])}
	case u.Path == "/session":
		return nil
	case u.query["mode"] == "direct":
		return []string{own}
	case u.query["mode"] == "legacy":
		return []string{shared}
	}
	return []string{own, shared}
}
