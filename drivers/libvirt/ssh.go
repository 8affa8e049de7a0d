package libvirt

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// sshHandshake logs in with a key, and has the SSH server connect to the daemon's socket.
func sshHandshake(file *config.File, to access, user, keyFile, knownHostsFile string) (handshake, error) {
	text, err := file.ReadNamed(keyFile)
	if err != nil {
		return nil, fmt.Errorf("the keyfile cannot be read: %w", err)
	}
	known, err := file.ReadNamed(knownHostsFile)
	if err != nil {
		return nil, fmt.Errorf("known_hosts cannot be read: %w", err)
	}
	key, err := ssh.ParsePrivateKey([]byte(cloudconfig.Text(text)))
	if err != nil {
		return nil, errors.New("the keyfile is no private key, or has a passphrase; make one with ssh-keygen -N ''")
	}
	// The library reads known_hosts only from a local file, so one from a Pod is copied to a temporary folder.
	// Host keys are public, so the copy gives nothing away.
	if file.Pod != nil {
		folder, err := os.MkdirTemp("", "hyperccm")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(folder)
		knownHostsFile = filepath.Join(folder, "known_hosts")
		if err := os.WriteFile(knownHostsFile, known, 0o600); err != nil {
			return nil, err
		}
	}
	verify, err := knownhosts.New(knownHostsFile)
	if err != nil {
		return nil, errors.New("known_hosts has a line that cannot be read; write it with ssh-keyscan")
	}
	settings := &ssh.ClientConfig{
		User:              user,
		Auth:              []ssh.AuthMethod{ssh.PublicKeys(key)},
		HostKeyCallback:   verify,
		HostKeyAlgorithms: knownAlgorithms(verify, to.address),
	}

	return func(dialled net.Conn) (net.Conn, error) {
		session, channels, requests, err := ssh.NewClientConn(dialled, to.address, settings)
		_, unknown := errors.AsType[*knownhosts.KeyError](err)
		_, otherKind := errors.AsType[*ssh.AlgorithmNegotiationError](err)
		if unknown || otherKind {
			return nil, refusal("the host's key is not in known_hosts; " +
				"if it is the right host, add its line from ssh-keyscan")
		} else if err != nil {
			return nil, refusal("the SSH login failed; " +
				"check the user in the uri, and that its authorized_keys has the keyfile's public key")
		}
		forwarded, err := ssh.NewClient(session, channels, requests).Dial("unix", to.socket)
		if err != nil {
			return nil, refusal("the SSH server cannot reach libvirt's socket; " +
				"check ?socket=, that the user is in the group libvirt, and AllowStreamLocalForwarding")
		}
		return forwarded, nil
	}, nil
}

// knownAlgorithms returns the algorithms of the keys that known_hosts has for a host.
// Unless we ask for those, the host may present a key of another kind, which would be refused.
func knownAlgorithms(verify ssh.HostKeyCallback, address string) (algorithms []string) {
	// The library lists a host's keys only when it refuses another key, so we offer it one that no host has.
	other, _ := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	if refused, ok := errors.AsType[*knownhosts.KeyError](verify(address, &net.TCPAddr{}, other)); ok {
		for _, known := range refused.Want {
			if known.Key.Type() == ssh.KeyAlgoRSA {
				algorithms = append(algorithms, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
			} else {
				algorithms = append(algorithms, known.Key.Type())
			}
		}
	}
	return algorithms
}
