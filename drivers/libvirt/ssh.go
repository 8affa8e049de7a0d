package libvirt

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// sshHandshake logs in with a key, and then reaches the daemon's socket in whichever way the server allows.
func sshHandshake(file *config.File, uri connectionURI, to *access) (handshake, error) {
	known, err := readKnownHosts(file, uri.query["known_hosts"], to.addresses[0])
	if err != nil {
		return nil, err
	}
	text, err := file.ReadNamed(uri.query["keyfile"])
	if err != nil {
		return nil, fmt.Errorf("the keyfile cannot be read: %w", err)
	}
	key, err := ssh.ParsePrivateKey([]byte(cloudconfig.Text(text)))
	if err != nil {
		return nil, errors.New("the keyfile is no private key, or has a passphrase; make one with ssh-keygen -N ''")
	}
	settings := &ssh.ClientConfig{
		User:              uri.user(),
		Auth:              []ssh.AuthMethod{ssh.PublicKeys(withCertificate(file, uri.query["keyfile"], key)...)},
		HostKeyCallback:   known.verify,
		HostKeyAlgorithms: known.algorithms,
	}

	return func(dialled net.Conn) (net.Conn, error) {
		session, channels, requests, err := ssh.NewClientConn(dialled, to.addresses[0], settings)
		if err != nil {
			return nil, explainSSH(err)
		}
		client := ssh.NewClient(session, channels, requests)
		// Forwarding needs no shell and no program on the host, so it comes first.
		for _, socket := range uri.sockets() {
			if forwarded, err := client.Dial("unix", socket); err == nil {
				return forwarded, nil
			}
		}
		return startRelay(client, dialled, relayCommand(uri, to.uri))
	}, nil
}

// withCertificate puts the key's certificate before it, if there is one where ssh would look.
func withCertificate(file *config.File, keyFile string, key ssh.Signer) []ssh.Signer {
	text, _ := file.ReadNamed(keyFile + "-cert.pub") // Most keys have none.
	public, _, _, _, _ := ssh.ParseAuthorizedKey(text)
	if certificate, ok := public.(*ssh.Certificate); ok {
		if certified, err := ssh.NewCertSigner(certificate, key); err == nil {
			return []ssh.Signer{certified, key}
		}
	}
	return []ssh.Signer{key}
}

func explainSSH(err error) error {
	if refused, ok := errors.AsType[refusedLogin](err); ok {
		return refused
	}
	if mismatch, ok := errors.AsType[*ssh.AlgorithmNegotiationError](err); ok {
		if mismatch.What == "host key" {
			return errUnknownHost
		}
		return refusedLogin{refusal(fmt.Sprintf("the SSH server has no %s algorithm that hyperccm has; "+
			"allow OpenSSH's default ones in sshd_config", mismatch.What))}
	}
	// The library has no type for this error.
	if strings.Contains(err.Error(), "unable to authenticate") {
		return refusedLogin{"the SSH login failed; " +
			"check the user in the uri, and that its authorized_keys has the keyfile's public key"}
	}
	return errSSHDropped
}

// relayCommand returns the command that joins an SSH session to the daemon's socket.
// Like virsh, it prefers libvirt's helper, which finds the socket itself, to netcat.
func relayCommand(uri connectionURI, name string) string {
	helper := "exec virt-ssh-helper " + shellQuote(name)
	sockets := uri.sockets()
	if uri.query["proxy"] == "native" || sockets == nil {
		return "sh -c " + shellQuote(helper)
	}
	var script string
	if uri.query["proxy"] != "netcat" && len(sockets) > 1 {
		script = "command -v virt-ssh-helper >/dev/null && " + helper + "; "
	}
	netcat := "exec " + shellQuote(cmp.Or(uri.query["netcat"], "nc")) + " -U "
	for _, socket := range sockets[:len(sockets)-1] {
		script += "test -S " + shellQuote(socket) + " && " + netcat + shellQuote(socket) + "; "
	}
	// The user's own shell may be of another kind.
	return "sh -c " + shellQuote(script+netcat+shellQuote(sockets[len(sockets)-1]))
}

func shellQuote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// relay is a connection to the daemon through a command on the host.
type relay struct {
	net.Conn
	input  io.Writer
	output io.Reader
	// complaint gives the start of what the command wrote to its standard error, once it has ended.
	complaint chan []byte
	// answered is set once the daemon has been heard.
	answered bool
}

func startRelay(client *ssh.Client, dialled net.Conn, command string) (net.Conn, error) {
	const longestComplaint = 1 << 10
	session, err := client.NewSession()
	if err != nil {
		return nil, noRelay([]byte("no session is allowed"))
	}
	// These fail only for a session that has started.
	input, _ := session.StdinPipe()
	output, _ := session.StdoutPipe()
	stderr, _ := session.StderrPipe()
	if err := session.Start(command); err != nil {
		return nil, noRelay([]byte("no command is allowed"))
	}
	r := &relay{Conn: dialled, input: input, output: output, complaint: make(chan []byte, 1)}
	go func() {
		text, _ := io.ReadAll(io.LimitReader(stderr, longestComplaint))
		r.complaint <- text
		_, _ = io.Copy(io.Discard, stderr) // Output that nobody reads would stall the session.
	}()
	return r, nil
}

// Write leaves it to Read to find that the command has ended, as only Read can say why.
func (r *relay) Write(packet []byte) (int, error) {
	_, _ = r.input.Write(packet)
	return len(packet), nil
}

func (r *relay) Read(into []byte) (int, error) {
	count, err := r.output.Read(into)
	switch {
	case r.answered:
	case count == 0:
		return 0, noRelay(<-r.complaint)
	case into[0] >= ' ': // A packet starts with its length, so this is text, as from nologin or a start-up script.
		return 0, noRelay(into[:count])
	}
	r.answered = true
	return count, err
}

func noRelay(complaint []byte) refusal {
	return refusal(fmt.Sprintf("the SSH server cannot reach libvirt's socket, by forwarding or by a command (%.150q); "+
		"check that the daemon runs, ?socket=, and that the user may open it. Forwarding needs AllowTcpForwarding "+
		"and AllowStreamLocalForwarding; a command needs a shell, and virt-ssh-helper or nc",
		bytes.TrimSpace(complaint)))
}
