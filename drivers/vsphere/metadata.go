package vsphere

import (
	"compress/gzip"
	"encoding/base64"
	"io"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

// metadata is what we use of the document that cloud-init reads from guestinfo.metadata.
type metadata struct {
	hostname string
	// static holds the addresses that the guest is told to take.
	static []netip.Addr
}

// parseMetadata takes base64. A document that cannot be read says nothing, as the VM is of use without it.
func parseMetadata(encoded string) (parsed metadata) {
	var document struct {
		Hostname        string    `yaml:"local-hostname"`
		Network         yaml.Node `yaml:"network"`
		NetworkEncoding string    `yaml:"network.encoding"`
	}
	var network struct {
		Ethernets map[string]struct{ Addresses []string }
	}
	if encoded == "" || decodeYAML(encoded, "base64", &document) != nil {
		return parsed
	}
	if document.Network.Kind == yaml.ScalarNode {
		_ = decodeYAML(document.Network.Value, document.NetworkEncoding, &network)
	} else {
		_ = document.Network.Decode(&network)
	}
	for _, device := range slices.Sorted(maps.Keys(network.Ethernets)) {
		for _, address := range network.Ethernets[device].Addresses {
			text, _, _ := strings.Cut(address, "/")
			if ip, err := netip.ParseAddr(text); err == nil && len(parsed.static) < maxStatic {
				parsed.static = append(parsed.static, ip)
			}
		}
	}
	parsed.hostname = document.Hostname
	return parsed
}

// maxStatic bounds the work of sorting, as a guest can write its own metadata.
const maxStatic = 64

func decodeYAML[T any](text, encoding string, into *T) (err error) {
	reader := base64.NewDecoder(base64.StdEncoding, strings.NewReader(text))
	if encoding == "gzip+base64" || encoding == "gz+b64" {
		if reader, err = gzip.NewReader(reader); err != nil {
			return err
		}
	}
	return yaml.NewDecoder(io.LimitReader(reader, limit.GuestAnswer)).Decode(into)
}
