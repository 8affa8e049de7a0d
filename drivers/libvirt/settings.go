package libvirt

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
)

// Name is the value of `provider:` for this driver.
const Name = "libvirt"

const (
	// maxHosts bounds the connections of one backend, and the calls for one read of a domain.
	maxHosts = 100
	// guestPause spaces out repeated questions to guests, as each holds one of libvirtd's workers.
	guestPause = 500 * time.Millisecond

	labelFix = "write up to 63 letters, digits, dots, dashes and underscores; it becomes a label"
)

type settings struct {
	Region string         `yaml:"region" doc:"The region label of every Node. If empty, there is none."`
	Hosts  []hostSettings `yaml:"hosts"`
}

type hostSettings struct {
	Name string `yaml:"name" live:"yes" doc:"Required. The Nodes' host label. Hosts change with no restart."`
	Zone string `yaml:"zone" live:"yes" doc:"The zone label of those Nodes. If empty, the name."`
	URI  string `yaml:"uri" live:"yes" doc:"Required. A connection URI with +unix, +tls or +ssh, such as qemu+tls://kvm1.example.com/system."`
}

// Open returns the backend that a cloud-config describes. It makes no call to the platform.
func Open(file *config.File, instrument core.Instrument) (core.Backend, error) {
	var s settings
	nodes := core.DefaultNodeSettings()
	nodes.Addresses.AddHostname, nodes.Addresses.GuestPause = true, guestPause
	config.Decode(file, &s, &nodes)

	if !isLabelValue(s.Region) {
		file.Errorf("region", labelFix)
	}
	if len(s.Hosts) == 0 {
		file.Errorf("hosts", "list at least one host, with its name and uri")
	}
	if len(s.Hosts) > maxHosts {
		file.Errorf("hosts", "there are %d, and the limit is %d; split them between backends", len(s.Hosts), maxHosts)
		s.Hosts = nil
	}
	d := &driver{region: s.Region, reloaded: make(chan struct{}, 1)}
	for i, given := range s.Hosts {
		d.hosts = append(d.hosts, given.open(file, d.hosts, fmt.Sprintf("hosts[%d]", i), instrument))
	}
	d.publishHosts()
	return core.Backend{Name: Name, Driver: d, Nodes: nodes}, file.Err()
}

func (s hostSettings) open(file *config.File, earlier []*host, key string, instrument core.Instrument) *host {
	lineOf := func(i int, field string) int { return file.Line(fmt.Sprintf("hosts[%d].%s", i, field)) }
	if s.Name == "" || !isLabelValue(s.Name) {
		file.Errorf(key+".name", labelFix)
	} else if i := slices.IndexFunc(earlier, func(h *host) bool { return strings.EqualFold(h.name, s.Name) }); i >= 0 {
		file.Errorf(key+".name", "line %d has this name too; give each host its own", lineOf(i, "name"))
	}
	if !isLabelValue(s.Zone) {
		file.Errorf(key+".zone", labelFix)
	}

	access, err := readURI(file, strings.TrimSpace(s.URI))
	if err != nil {
		file.Errorf(key+".uri", "%v", err)
	} else if i := slices.IndexFunc(earlier, func(h *host) bool { return h.server == access.server() }); i >= 0 {
		file.Errorf(key+".uri", "line %d leads to this host too; list each host once", lineOf(i, "uri"))
	}
	file.Claim(key+".uri", "libvirt "+access.server())
	return newHost(s.Name, cmp.Or(s.Zone, s.Name), access, instrument)
}

func isLabelValue(text string) bool { return len(content.IsLabelValue(text)) == 0 }
