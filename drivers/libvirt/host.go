package libvirt

import (
	"context"

	"github.com/hyperccm/hyperccm/core"
)

// host is one daemon. It stays the same for as long as the cloud-config has its server, under whatever name.
type host struct {
	*link
	// retire ends the link's lifetime, when the host leaves the cloud-config.
	retire context.CancelFunc

	// The driver's lock guards the rest.
	report
	// followed says that the watch keeps the report current. Otherwise each List and Get does.
	followed bool
	// hangs says that the daemon answers, but has left a call unanswered.
	hangs bool
	// proven says that the host has accepted the credentials in a Probe.
	proven bool
}

func newHost(name, zone string, to *access, instrument core.Instrument) *host {
	h := &host{link: &link{access: to, instrument: instrument}}
	h.report = report{name: name, zone: zone, server: to.server(), failure: errUnread, domains: domains{}}
	h.lifetime, h.retire = context.WithCancel(context.Background())
	return h
}
