package vsphere

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // vCenter shows SHA-1 thumbprints, and users have them in their files.
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"strings"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

func (e entry) tls(file *config.File) *tls.Config {
	settings := &tls.Config{
		MinVersion:         tls.VersionTLS12,
		InsecureSkipVerify: e.Insecure, //nolint:gosec // This is the operator's choice.
	}
	if e.Insecure {
		if e.CAFile != "" || e.Thumbprint != "" {
			file.Warnf(e.keyOf(file, "insecureFlag"), "caFile and thumbprint have no effect beside this; remove it")
		}
		return settings
	}
	if e.CAFile != "" && !file.Offline {
		settings.RootCAs = x509.NewCertPool()
		if authority, err := file.ReadNamed(e.CAFile); err != nil {
			file.Errorf(e.keyOf(file, "caFile"), "cannot be read: %v", err)
		} else if !settings.RootCAs.AppendCertsFromPEM([]byte(cloudconfig.Text(authority))) {
			file.Errorf(e.keyOf(file, "caFile"), "this holds no certificate in PEM form; "+
				"vCenter serves its own in /certs/download.zip")
		}
	}
	if e.Thumbprint != "" {
		thumbprint, err := hex.DecodeString(strings.ReplaceAll(e.Thumbprint, ":", ""))
		if err != nil || len(thumbprint) != sha1.Size && len(thumbprint) != sha256.Size {
			file.Errorf(e.keyOf(file, "thumbprint"), "write the 32 bytes of a SHA-256 thumbprint, or the 20 of a "+
				"SHA-1 one, as in 0A:1B:2C")
		}
		// Go's own check would refuse the certificate before ours has seen it.
		settings.InsecureSkipVerify = true
		settings.VerifyConnection = func(state tls.ConnectionState) error {
			return verify(state.PeerCertificates, thumbprint, e.Server, settings.RootCAs)
		}
	}
	return settings
}

// verify trusts the certificate with the thumbprint. As in govmomi, that is no pin: one that
// a trusted authority has signed for the server is good too, so that it can be renewed.
func verify(chain []*x509.Certificate, thumbprint []byte, server string, roots *x509.CertPool) error {
	long, short := sha256.Sum256(chain[0].Raw), sha1.Sum(chain[0].Raw) //nolint:gosec // See the import.
	if bytes.Equal(thumbprint, long[:]) || bytes.Equal(thumbprint, short[:]) {
		return nil
	}
	options := x509.VerifyOptions{DNSName: server, Roots: roots, Intermediates: x509.NewCertPool()}
	for _, certificate := range chain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}
