package libvirt

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/hyperccm/hyperccm/config"
)

var errUnknownHost = refusedLogin{"the host's key is not in known_hosts; " +
	"if it is the right host, add its line from ssh-keyscan"}

// certificateAlgorithms are those of a host's certificate, whose authority may have a key of any kind.
var certificateAlgorithms = []string{
	ssh.CertAlgoED25519v01, ssh.CertAlgoECDSA256v01, ssh.CertAlgoECDSA384v01, ssh.CertAlgoECDSA521v01,
	ssh.CertAlgoRSASHA512v01, ssh.CertAlgoRSASHA256v01,
}

// knownHost is what known_hosts says of one host.
type knownHost struct {
	check ssh.HostKeyCallback
	// address is the one that known_hosts lists the host under.
	address string
	// algorithms are those that its lines can verify. Unless we ask for them,
	// the host may present a key of another kind, which would be refused.
	algorithms []string
}

func readKnownHosts(file *config.File, path, address string) (*knownHost, error) {
	text, err := file.ReadNamed(path)
	if err != nil {
		return nil, fmt.Errorf("known_hosts cannot be read: %w", err)
	}
	// The library reads known_hosts only from a local file, so one from a Pod is copied to a temporary folder.
	// Host keys are public, so the copy gives nothing away.
	if file.Pod != nil {
		folder, err := os.MkdirTemp("", "hyperccm")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(folder)
		path = filepath.Join(folder, "known_hosts")
		if err := os.WriteFile(path, text, 0o600); err != nil {
			return nil, err
		}
	}
	k := &knownHost{address: address}
	if k.check, err = knownhosts.New(path); err != nil {
		return nil, errors.New("known_hosts has a line that cannot be read; write it with ssh-keyscan")
	}
	// As in ssh, a line with no port stands for any port that has no line of its own.
	if host, _, _ := net.SplitHostPort(address); k.keys() == nil {
		k.address = net.JoinHostPort(host, "22")
	}

	lines := strings.Split(string(text), "\n")
	for _, known := range k.keys() {
		switch {
		case known.Line <= len(lines) && strings.Contains(lines[known.Line-1], "@cert-authority"):
			k.algorithms = slices.Concat(certificateAlgorithms, k.algorithms)
		case known.Key.Type() == ssh.KeyAlgoRSA:
			k.algorithms = append(k.algorithms, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
		default:
			k.algorithms = append(k.algorithms, known.Key.Type())
		}
	}
	return k, nil
}

// keys returns the host's keys and authorities. The library lists
// them only when it refuses another key, so we offer it one that no host has.
func (k *knownHost) keys() []knownhosts.KnownKey {
	other, _ := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	if refused, ok := errors.AsType[*knownhosts.KeyError](k.check(k.address, &net.TCPAddr{}, other)); ok {
		return refused.Want
	}
	return nil
}

func (k *knownHost) verify(_ string, remote net.Addr, key ssh.PublicKey) error {
	err := k.check(k.address, remote, key)
	certificate, isCertified := key.(*ssh.Certificate)
	_, isRevoked := errors.AsType[*knownhosts.RevokedError](err)
	switch {
	case err == nil:
		return nil
	case isRevoked:
		return refusedLogin{"the host's key is marked @revoked in known_hosts; give the host a new one"}
	case !isCertified || k.algorithms == nil:
		return errUnknownHost
	case !strings.Contains(err.Error(), "revoked") && k.check(k.address, remote, certificate.Key) == nil:
		return nil // As in ssh, a line with the key itself is enough.
	}
	return refusedLogin{refusal(fmt.Sprintf("the host's certificate is not accepted (%.150q); "+
		"check that the @cert-authority of known_hosts signed it, for the name in the uri", err.Error()))}
}
