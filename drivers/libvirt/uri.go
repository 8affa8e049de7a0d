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

const systemSocket = "/var/run/libvirt/libvirt-sock"

// parameters holds, for each transport, those of libvirt's URI parameters that we read.
var parameters = map[string][]string{
	"unix": {"socket"},
	"tls":  {"pkipath"},
	"ssh":  {"socket", "keyfile", "known_hosts"},
}

// handshake turns a connection that was dialled into one to the daemon.
type handshake func(net.Conn) (net.Conn, error)

// access is the way to one daemon, with the credentials for it.
type access struct {
	// network and address are dialled. With ssh, socket is the daemon's on the far side.
	network, address, socket string
	// handshake is nil for a local socket, which needs none.
	handshake handshake
	// uri is the daemon's own name for its hypervisor, such as qemu:///system.
	uri string
}

// server is the same for two URIs that differ only in their credentials, or in the case of the host name.
func (a access) server() string {
	if a.network == "unix" {
		return a.address + " " + a.uri
	}
	return strings.ToLower(a.address) + a.socket + " " + a.uri
}

// readURI parses a URI, and reads the files that it names. Its errors do not quote it, as it may hold a password.
func readURI(file *config.File, text string) (a access, err error) {
	uri, err := url.Parse(text)
	if err != nil || uri.Scheme == "" || uri.Path == "" {
		return a, errors.New("write a connection URI, " +
			"such as qemu+tls://kvm1.example.com/system or qemu+unix:///system")
	}
	hypervisor, transport, _ := strings.Cut(uri.Scheme, "+")
	// As in libvirt, a URI that names no transport is local, or else uses TLS.
	if transport == "" && uri.Host == "" {
		transport = "unix"
	}
	transport = cmp.Or(transport, "tls")
	if err := checkURI(uri, transport); err != nil {
		return a, err
	}

	query := uri.Query()
	a.uri = hypervisor + "://" + uri.Path
	socket := path.Clean(cmp.Or(query.Get("socket"), systemSocket))
	switch transport {
	case "unix":
		a.network, a.address = "unix", socket
	case "tls":
		a.network, a.address = "tcp", net.JoinHostPort(uri.Hostname(), cmp.Or(uri.Port(), "16514"))
		if !file.Offline {
			a.handshake, err = tlsHandshake(file, uri.Hostname(), query.Get("pkipath"))
		}
	default:
		a.network, a.address = "tcp", net.JoinHostPort(uri.Hostname(), cmp.Or(uri.Port(), "22"))
		a.socket = socket
		if !file.Offline {
			user := cmp.Or(uri.User.Username(), "root")
			a.handshake, err = sshHandshake(file, a, user, query.Get("keyfile"), query.Get("known_hosts"))
		}
	}
	return a, err
}

func checkURI(uri *url.URL, transport string) error {
	query := uri.Query()
	_, hasPassword := uri.User.Password()
	switch {
	case parameters[transport] == nil:
		return errors.New("hyperccm connects only by +unix, +tls or +ssh, which show who is at the other end; " +
			"choose one of them")
	case hasPassword:
		return errors.New("a password is not supported; remove it, and use a key or a certificate")
	case transport == "unix" && uri.Host != "":
		return errors.New("+unix is for this machine; remove the host name, or use +tls or +ssh")
	case transport != "unix" && uri.Hostname() == "":
		return errors.New("the host name is missing; write it as in qemu+tls://kvm1.example.com/system")
	case transport != "tls" && uri.Path == "/session" && query.Get("socket") == "":
		return errors.New("a session daemon has no fixed socket; add ?socket=<path>")
	case transport == "ssh" && (query.Get("keyfile") == "" || query.Get("known_hosts") == ""):
		return errors.New("+ssh needs its key and the host's; add ?keyfile=<path>&known_hosts=<path>")
	case query.Has("no_verify") || query.Has("known_hosts_verify"):
		return errors.New("hyperccm always verifies the host; remove no_verify and known_hosts_verify")
	}
	for name := range query {
		if !slices.Contains(parameters[transport], name) {
			return fmt.Errorf("+%s takes no parameters but %s; remove the others",
				transport, strings.Join(parameters[transport], ", "))
		}
	}
	return nil
}
