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

var errCertificateRefused = refusedLogin{"the host refuses the client certificate; " +
	"check that its authority signed that, and tls_allowed_dn_list in libvirtd.conf"}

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
		if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			return nil, refusedLogin{explainCertificate(untrusted.Err, hostname)}
		} else if err != nil || verdict[0] != 1 {
			return nil, errCertificateRefused
		}
		return secured, nil
	}, nil
}

func explainCertificate(err error, hostname string) refusal {
	line := fmt.Sprintf("dns_name = %q", hostname)
	if net.ParseIP(hostname) != nil {
		line = fmt.Sprintf("ip_address = %q", hostname)
	}
	fix := "add the line `" + line + "` to its certtool template, and issue it again"
	misnamed, isMisnamed := errors.AsType[x509.HostnameError](err)
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case isMisnamed && len(misnamed.Certificate.DNSNames)+len(misnamed.Certificate.IPAddresses) == 0:
		return refusal("the host's certificate has a CN but no subjectAltName, " +
			"which virsh accepts and hyperccm does not; " + fix)
	case isMisnamed:
		return refusal("the host's certificate is for other names than the one in the uri; use one of those, or " + fix)
	case isInvalid && invalid.Reason == x509.Expired:
		return "the host's certificate, or its authority's, has expired or is not valid yet; " +
			"check both clocks, or issue it again"
	}
	return "the host's certificate is not trusted; check that cacert.pem has its authority"
}
