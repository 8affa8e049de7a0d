package libvirt

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

const errCertificateRefused refusal = "the host refuses the client certificate; " +
	"check that its authority signed that, and tls_allowed_dn_list in libvirtd.conf"

// tlsHandshake reads the three files of libvirt's own clients, from a folder or else from their usual places.
func tlsHandshake(file *config.File, hostname, folder string) (handshake, error) {
	var contents [][]byte
	for _, path := range []string{
		"/etc/pki/CA/cacert.pem", "/etc/pki/libvirt/clientcert.pem", "/etc/pki/libvirt/private/clientkey.pem",
	} {
		name := filepath.Base(path)
		if folder != "" {
			path = filepath.Join(folder, name)
		}
		content, err := file.ReadNamed(path)
		if err != nil {
			return nil, fmt.Errorf("%s cannot be read: %w; name the folder that holds it with ?pkipath=<path>",
				name, err)
		}
		contents = append(contents, []byte(cloudconfig.Text(content)))
	}

	settings := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: hostname, RootCAs: x509.NewCertPool()}
	if !settings.RootCAs.AppendCertsFromPEM(contents[0]) {
		return nil, errors.New("cacert.pem holds no certificate in PEM form; put the hosts' authority there")
	}
	certificate, err := tls.X509KeyPair(contents[1], contents[2])
	if err != nil {
		return nil, errors.New("clientcert.pem and clientkey.pem are not a certificate and its key in PEM form; " +
			"issue them again")
	}
	// Go would withhold a certificate whose authority the host does not name, which hides the cause.
	settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &certificate, nil
	}

	return func(dialled net.Conn) (net.Conn, error) {
		secured := tls.Client(dialled, settings)
		// The daemon sends a 1 once it has accepted our certificate, and otherwise hangs up.
		var verdict [1]byte
		_, err := io.ReadFull(secured, verdict[:])
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			return nil, refusal("the host's certificate is not trusted; " +
				"check that cacert.pem has its authority, and that it names the host as the uri does")
		} else if err != nil || verdict[0] != 1 {
			return nil, errCertificateRefused
		}
		return secured, nil
	}, nil
}
