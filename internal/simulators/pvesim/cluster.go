// Package pvesim simulates a Proxmox VE cluster over HTTPS on loopback, with the
// platform's awkward sides: lists that ACLs shorten, statistics that lag, errors
// in the reason phrase, three workers a host, VMIDs that are used again, and
// hosts that go on answering when they are cut off.
//
// It is for tests and the demo, and is not linked into the product.
package pvesim

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"
)

// Options describe a cluster. The durations stand for those of the real
// platform, and zero skips each.
type Options struct {
	// Version is 8 or 9.
	Version int
	Hosts   []string
	// QuorumDevice gives the quorum to half of the hosts.
	QuorumDevice bool
	// Lag is the age of the statistics in a list; really 10 to 14 s.
	Lag time.Duration
	// Stall is the wait for a refused login, an unreachable host or a silent guest; really 3 s.
	Stall time.Duration
	// Latency is added to every call that is forwarded to a host.
	Latency time.Duration
}

// Cluster is one running cluster. Each of its hosts serves the whole API.
type Cluster struct {
	options Options

	mu        sync.Mutex
	hosts     map[string]*host
	vms       map[int]*vm
	accounts  map[string]*Account
	tickets   map[string]ticket
	tasks     map[string]task
	haGroups  map[string][]string
	haRules   []HARule
	noQuorum  bool
	requests  []string
	intercept Interceptor
}

// Interceptor answers in place of the cluster, as a fault or a proxy would.
type Interceptor func(w http.ResponseWriter, r *http.Request, cluster http.Handler)

// Start starts a cluster with no guests and no accounts.
func Start(options Options) *Cluster {
	c := &Cluster{
		options: options, hosts: map[string]*host{}, vms: map[int]*vm{}, accounts: map[string]*Account{},
		tickets: map[string]ticket{}, haGroups: map[string][]string{}, tasks: map[string]task{},
	}
	for _, name := range options.Hosts {
		server := httptest.NewUnstartedServer(c.handler(name))
		server.Config.ErrorLog, server.Config.IdleTimeout = log.New(io.Discard, "", 0), 5*time.Second
		c.hosts[name] = &host{server: server, workers: make(chan struct{}, 3), booted: time.Now().Add(-48 * time.Hour)}
	}
	for _, h := range c.hosts {
		h.server.StartTLS()
	}
	return c
}

// Close stops every host.
func (c *Cluster) Close() {
	for _, h := range c.hosts {
		h.server.CloseClientConnections()
		h.server.Close()
	}
}

// URL returns a host's address, without the path of the API.
func (c *Cluster) URL(host string) string { return c.hosts[host].server.URL }

// Authority returns the certificate to trust, in PEM.
func (c *Cluster) Authority() []byte {
	certificate := c.hosts[c.options.Hosts[0]].server.Certificate()
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
}

// AwaitStatistics returns once lists show every change so far.
func (c *Cluster) AwaitStatistics() { time.Sleep(c.options.Lag) }

// SetHAGroup makes an HA group or, on version 9, the rule that it was migrated
// to. A host may have a priority, as in "pve1:2".
func (c *Cluster) SetHAGroup(name string, hosts ...string) {
	c.locked(func() { c.haGroups[name] = hosts })
}

// Intercept gives every request to the interceptor. Nil ends that.
func (c *Cluster) Intercept(interceptor Interceptor) { c.locked(func() { c.intercept = interceptor }) }

// Requests counts the requests so far whose "METHOD URI" holds the text.
func (c *Cluster) Requests(text string) (count int) {
	c.locked(func() {
		for _, request := range c.requests {
			count += flag(strings.Contains(request, text))
		}
	})
	return count
}

// PeakCalls returns the most calls that were ever forwarded to one host at once.
func (c *Cluster) PeakCalls() (peak int) {
	c.locked(func() {
		for _, h := range c.hosts {
			peak = max(peak, h.peak)
		}
	})
	return peak
}

func (c *Cluster) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}
