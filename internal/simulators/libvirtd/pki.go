package libvirtd

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// KeyPair is a certificate and its key, both in PEM.
type KeyPair struct{ Certificate, Key string }

// PKI is an authority, with a certificate for a daemon and one for its client.
type PKI struct {
	Authority      string
	Server, Client KeyPair
}

// NewPKI makes the certificates for a daemon that is reached at this address.
// With no address, the daemon has a certificate with a CN alone, as libvirt's older guides make it.
func NewPKI(address string) (*PKI, error) {
	authorityKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	// A guest's clock may be a little behind.
	since := time.Now().Add(-time.Hour)
	authority, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "libvirt", NotBefore: since}, authorityKey)
	if err != nil {
		return nil, err
	}
	var addresses []net.IP
	if address != "" {
		addresses = append(addresses, net.ParseIP(address))
	}
	issue := func(name string, usage x509.ExtKeyUsage) (KeyPair, error) {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return KeyPair{}, err
		}
		signed, signErr := x509.CreateCertificate(rand.Reader, &x509.Certificate{
			Subject:               pkix.Name{CommonName: name},
			IPAddresses:           addresses,
			NotBefore:             since,
			NotAfter:              since.Add(48 * time.Hour),
			KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment,
			ExtKeyUsage:           []x509.ExtKeyUsage{usage},
			BasicConstraintsValid: true,
		}, authority, key.Public(), authorityKey)
		encodedKey, err := keyutil.MarshalPrivateKeyToPEM(key)
		return KeyPair{Certificate: encode(signed), Key: string(encodedKey)}, errors.Join(signErr, err)
	}
	server, serverErr := issue(cmp.Or(address, "127.0.0.1"), x509.ExtKeyUsageServerAuth)
	client, err := issue("client", x509.ExtKeyUsageClientAuth)
	return &PKI{Authority: encode(authority.Raw), Server: server, Client: client}, errors.Join(serverErr, err)
}

func encode(certificate []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: certificate}))
}

// ClientFiles returns what a client needs, by the names that the files have in a pkipath.
func (p *PKI) ClientFiles() map[string]string {
	return map[string]string{
		"cacert.pem": p.Authority, "clientcert.pem": p.Client.Certificate, "clientkey.pem": p.Client.Key,
	}
}
