package proxmox

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/drivertest"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

const (
	someUUID  = "7cdc1f83-c56c-4e5e-9f1f-60b0072ec8e6"
	withToken = "token_id: ccm@pve!t, token_secret: SECRET"
)

var everything = []string{"VM.Audit", "Sys.Audit", "VM.Monitor", "VM.GuestAgent.Audit"}

func open(text string) (core.Backend, []string, error) {
	file, err := config.Parse("f", []byte(text))
	if err != nil {
		return core.Backend{}, nil, err
	}
	backend, err := Open(file, func(next http.RoundTripper) http.RoundTripper { return next })
	return backend, file.Warnings(), err
}

// lab is a driver and its cluster, by default of three hosts. The first is the url, and the second a fallback.
type lab struct {
	*pvesim.Cluster
	driver *driver
	t      *testing.T
}

func newLab(t *testing.T, options pvesim.Options, credentials string) lab {
	if options.Hosts == nil {
		options.Hosts = []string{"pve1", "pve2", "pve3"}
	}
	l := lab{Cluster: pvesim.Start(options), t: t}
	t.Cleanup(l.Close)
	l.grant(map[string][]string{"/": everything})
	return l.through(credentials, options.Hosts[:min(2, len(options.Hosts))]...)
}

// through returns the lab with a new driver, which has these hosts for its url and fallback_urls.
func (l lab) through(credentials string, hosts ...string) lab {
	var urls []string
	for _, host := range hosts {
		urls = append(urls, strconv.Quote(l.URL(host)))
	}
	backend, _, err := open(fmt.Sprintf("clusters: [{region: lab, url: %s, fallback_urls: [%s], ca_data: %q, %s}]",
		urls[0], strings.Join(urls[1:], ","), l.Authority(), credentials))
	require.NoError(l.t, err)
	l.driver = backend.Driver.(*driver)
	return l
}

func (l lab) grant(acl map[string][]string) {
	l.SetAccount(pvesim.Account{ID: "ccm@pve!t", Secret: "SECRET", ACL: acl})
}

func (l lab) list() map[int]core.VM {
	l.t.Helper()
	vms, err := l.driver.List(l.t.Context(), "lab")
	require.NoError(l.t, err)
	byID := map[int]core.VM{}
	for _, vm := range vms {
		byID[text(vm.Ref.ID).number()] = vm
	}
	return byID
}

func (l lab) get(vmid int) (core.VM, error) {
	return l.driver.Get(l.t.Context(), core.Ref{Scope: "lab", ID: strconv.Itoa(vmid)})
}

type platform struct {
	lab
	proxy pvesim.Interceptor
}

func (p platform) Driver() core.Driver { return p.driver }
func (p platform) Stop(name string)    { p.SetStatus(p.Find(name), "stopped") }
func (p platform) Start(name string)   { p.SetStatus(p.Find(name), "running") }
func (p platform) Delete(name string)  { p.Cluster.Delete(p.Find(name)) }

func (p platform) Suspend(name string) { p.Hibernate(p.Find(name)) }

func (p platform) CutOff(string) (end func()) {
	p.SetHostDown("pve3", time.Second)
	return func() { p.SetHostUp("pve3") }
}

func (p platform) Create(m drivertest.Machine) string {
	return "proxmox://lab/" + strconv.Itoa(p.Cluster.Create(pvesim.Guest{
		Name: m.Name, Host: "pve3", SMBIOS: "uuid=" + m.UUID, Agent: pvesim.AgentRunning, Hostname: m.GuestHostname,
		Addresses: map[string][]string{"eth0": {m.IP.String()}},
	}))
}

func (p platform) Faults() []drivertest.Fault {
	intercept := func(name string, fault pvesim.Interceptor) drivertest.Fault {
		return drivertest.Fault{Name: name, Begin: func() func() {
			p.Intercept(fault)
			return func() { p.Intercept(p.proxy) }
		}}
	}
	answer := func(status int, body string) drivertest.Fault {
		return intercept(fmt.Sprint(status, body), func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.Header().Set("Location", "/login")
			w.WriteHeader(status)
			_, _ = w.Write([]byte(body))
		})
	}
	account := func(name string, account pvesim.Account) drivertest.Fault {
		return drivertest.Fault{Name: name, Begin: func() func() {
			p.SetAccount(account)
			return func() { p.grant(map[string][]string{"/": everything}) }
		}}
	}
	return []drivertest.Fault{
		account("revoked", pvesim.Account{ID: "ccm@pve!t", Secret: "other"}),
		account("no ACL", pvesim.Account{ID: "ccm@pve!t", Secret: "SECRET"}),
		answer(500, `{"data":null}`), answer(502, ""), answer(404, ""), answer(400, ""), answer(302, ""),
		answer(200, `{"data":null}`), answer(200, "<html>"), answer(200, `{"data":"1"}`),
		intercept("hang", func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() }),
	}
}

func TestConformance(t *testing.T) {
	for version, proxy := range map[int]pvesim.Interceptor{8: pvesim.ReverseProxy, 9: nil} {
		t.Run(fmt.Sprint("PVE", version), func(t *testing.T) {
			drivertest.Run(t, func(t *testing.T) drivertest.Platform {
				l := newLab(t, pvesim.Options{Version: version, Lag: 200 * time.Millisecond}, withToken)
				l.Intercept(proxy)
				return platform{lab: l, proxy: proxy}
			})
		})
	}
}

func TestProofOfDeletion(t *testing.T) {
	const gone = "gone"
	auditOnly := func(l lab, path string) { l.grant(map[string][]string{path: {"VM.Audit"}}) }
	hide := func(l lab) { l.grant(map[string][]string{"/": everything, "/vms/100": {}}) }
	migrate := func(l lab) { l.Edit(100, func(g *pvesim.Guest) { g.Host = "pve2" }) }
	container := pvesim.Guest{Container: true, Host: "pve3"}
	for name, c := range map[string]struct {
		act  func(lab)
		want string
	}{
		"deleted":                  {func(l lab) { l.Delete(100) }, gone},
		"deleted, VM.Audit alone":  {func(l lab) { l.Delete(100); auditOnly(l, "/vms") }, gone},
		"deleted, pool token":      {func(l lab) { l.Delete(100); auditOnly(l, "/pool/k8s") }, gone},
		"now a container":          {func(l lab) { l.Delete(100); l.Create(container) }, gone},
		"migrated":                 {migrate, ""},
		"moved off a dead host":    {func(l lab) { l.SetHostDown("pve3", 0); migrate(l) }, ""},
		"hidden by NoAccess":       {hide, "do not see it"},
		"deleted, but no quorum":   {func(l lab) { l.Delete(100); l.SetQuorum(false) }, "no quorum"},
		"stopped, but no quorum":   {func(l lab) { l.SetStatus(100, "stopped"); l.SetQuorum(false) }, "no quorum"},
		"deleted, first host down": {func(l lab) { l.Delete(100); l.SetHostDown("pve1", 0) }, gone},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, pvesim.Options{Version: 9}, withToken)
			l.Seed(pvesim.Guest{Host: "pve3", Pool: "k8s"})
			l.list()
			c.act(l)
			switch _, err := l.get(100); c.want {
			case gone:
				require.ErrorIs(t, err, core.ErrGone)
			case "":
				require.NoError(t, err)
			default:
				require.ErrorContains(t, err, c.want)
				require.NotErrorIs(t, err, core.ErrGone)
			}
		})
	}
}

func TestStateAndType(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 8}, withToken)
	for _, c := range []struct {
		guest pvesim.Guest
		state core.State
		kind  string
	}{
		{pvesim.Guest{Cores: 4, MemoryMiB: 8192}, core.Running, "4VCPU-8GB"},
		{pvesim.Guest{Cores: 128, MemoryMiB: 2047, Lock: "backup"}, core.Running, "64VCPU-1GB"},
		{pvesim.Guest{SMBIOS: "sku=YzEubGFyZ2U=,base64=1,uuid=" + someUUID}, core.Running, "c1.large"},
		{pvesim.Guest{Lock: "migrate", SMBIOS: "sku=plain"}, core.Changing, "plain"},
		{pvesim.Guest{Status: "stopped", SMBIOS: "base64=1,sku=dHdvIHdvcmRz"}, core.Stopped, "1VCPU-0GB"},
	} {
		vmid := l.Seed(c.guest)
		listed := l.list()[vmid]
		live, err := l.get(vmid)
		require.NoError(t, err)
		assert.Equal(t, []any{c.state, c.state, c.kind},
			[]any{listed.State, live.State, listed.InstanceType}, "%+v", c.guest)
	}
}

func TestAConfigIsReadAgainOnlyWithCause(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 9}, withToken)
	for range 5 {
		l.Seed(pvesim.Guest{Name: "vm", SMBIOS: "uuid=old", PendingSMBIOS: "uuid=pending"})
	}
	clone := l.Seed(pvesim.Guest{Lock: "clone", SMBIOS: "uuid=clone"})
	restore := l.Seed(pvesim.Guest{Lock: "create", SMBIOS: "uuid=restored"})
	l.Seed(pvesim.Guest{Template: true})
	l.Seed(pvesim.Guest{Container: true})
	l.list()
	vms := l.list()
	require.Len(t, vms, 7)
	assert.Equal(t, "old", vms[100].UUID)
	assert.Equal(t, []bool{true, false, true, true},
		[]bool{vms[clone].UUIDUnread, vms[clone].UUIDDue, vms[restore].UUIDUnread, vms[restore].UUIDDue})
	assert.Equal(t, 7, l.Requests("/config"))

	l.SetStatus(100, "stopped")
	l.SetStatus(100, "running")
	l.Delete(101)
	l.Create(pvesim.Guest{Name: "vm", SMBIOS: "uuid=reused"})
	l.Edit(102, func(g *pvesim.Guest) { g.Name = "renamed" })
	l.Edit(103, func(g *pvesim.Guest) { g.Host = "pve2" })
	l.Edit(clone, func(g *pvesim.Guest) { g.Lock = "" })
	time.Sleep(1100 * time.Millisecond) // Uptime counts whole seconds.
	vms = l.list()
	assert.Equal(t, []string{"pending", "reused", "renamed", "pve2", "clone"},
		[]string{vms[100].UUID, vms[101].UUID, vms[102].Name, vms[103].Zone, vms[clone].UUID})
	l.list()
	assert.Equal(t, 7+4, l.Requests("/config"))
}

func TestHostsAreSpared(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 9, Latency: 50 * time.Millisecond, Stall: 100 * time.Millisecond}, withToken)
	for range 60 {
		l.Seed(pvesim.Guest{Status: "stopped", SMBIOS: "uuid=" + someUUID})
	}
	var running []int
	for range 6 {
		running = append(running, l.Seed(pvesim.Guest{SMBIOS: "uuid=" + someUUID, Agent: pvesim.AgentSilent}))
	}
	vms := l.list()
	assert.True(t, vms[159].UUIDDue, "the last stopped VM is left to a later list")

	var group sync.WaitGroup
	for _, vmid := range running {
		group.Go(func() {
			_, err := l.driver.GuestHostname(t.Context(), vms[vmid])
			assert.ErrorContains(t, err, "did not answer")
		})
	}
	for l.list()[159].UUIDDue {
		require.Less(t, l.Requests("/resources"), 60)
	}
	group.Wait()
	assert.Equal(t, 66, l.Requests("/config"))
	assert.Equal(t, 2, l.PeakCalls())
}

func TestADeadHostHoldsUpNoOther(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 8, Lag: time.Hour}, withToken)
	known := l.Seed(pvesim.Guest{Host: "pve3", SMBIOS: "uuid=known"})
	l.list()
	for range 20 {
		l.Seed(pvesim.Guest{Host: "pve3"})
	}
	alive := l.Seed(pvesim.Guest{Host: "pve2", SMBIOS: "uuid=alive"})
	l.SetHostDown("pve3", 0)
	l.list()
	vms := l.list()
	assert.Equal(t, []string{"known", "alive"}, []string{vms[known].UUID, vms[alive].UUID})
	assert.Equal(t, []bool{true, false}, []bool{vms[110].UUIDUnread, vms[110].UUIDDue})
	assert.LessOrEqual(t, l.Requests("/pve3/"), 1+2*callsPerHost, "each failed call is tried through a second URL")
}

func TestTokenFiles(t *testing.T) {
	dir := t.TempDir()
	keys := fmt.Sprintf("token_id_file: %s/id, token_secret_file: %s/secret", dir, dir)
	_, err := newLab(t, pvesim.Options{Version: 9}, keys).get(100)
	require.ErrorContains(t, err, "token_id_file cannot be used: no such file")

	for name, content := range map[string]string{"id": "\ufeffccm@pve!t\r\n", "secret": "SECRET\n"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	assert.NoError(t, newLab(t, pvesim.Options{Version: 9}, keys).driver.Probe(t.Context(), "lab"))
}

func TestTicketsAreRenewed(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 8}, "username: ccm@pve, password: 'a&b=c d'")
	user := pvesim.Account{ID: "ccm@pve", Secret: "a&b=c d", ACL: map[string][]string{"/": everything}}
	l.SetAccount(user)
	l.list()
	l.list()
	assert.Equal(t, 1, l.Requests("POST"))
	l.ExpireTickets()
	l.list()
	assert.Equal(t, 2, l.Requests("POST"))
	session := l.driver.regions["lab"].api.access.Load().credentials.(*passwordLogin)
	session.issued = session.issued.Add(-61 * time.Minute)
	l.list()
	assert.Equal(t, 3, l.Requests("POST"))

	user.SecondFactor = true
	l.SetAccount(user)
	l.ExpireTickets()
	for range 3 {
		_, err := l.get(100)
		require.ErrorContains(t, err, "second factor")
	}
	assert.Equal(t, 4, l.Requests("POST"), "a refused login is not repeated at once")
}

func TestAnyFieldMayBeAbsentOrOfAnotherType(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 9}, withToken)
	l.Intercept(func(w http.ResponseWriter, r *http.Request, cluster http.Handler) {
		for suffix, data := range map[string]string{
			"/resources": `[{}, null, {"type":"qemu"}, {"type":"node"}, {"type":"node","node":"a"},` +
				`{"type":"qemu","vmid":"100","node":"a","maxmem":1e9,"name":7,"uptime":{}},` +
				`{"type":"qemu","vmid":101,"node":"a"}]`,
			"/100/config":         `{"memory":4096,"cores":"2","sockets":2,"agent":1,"smbios1":["x"],"name":null}`,
			"/101/config":         `{"memory":"lots","cores":-1,"smbios1":",,=,uuid"}`,
			"/100/status/current": `{}`,
		} {
			if strings.HasSuffix(r.URL.Path, suffix) {
				fmt.Fprintf(w, `{"data":%s}`, data)
				return
			}
		}
		cluster.ServeHTTP(w, r)
	})
	vms := l.list()
	require.Len(t, vms, 2)
	assert.Equal(t, []any{"7", "4VCPU-4GB", true}, []any{vms[100].Name, vms[100].InstanceType, vms[100].GuestAgent})
	assert.Equal(t, []string{"VM 101", "1VCPU-0GB", ""}, []string{vms[101].Name, vms[101].InstanceType, vms[101].UUID})
	vm, err := l.get(100)
	require.NoError(t, err)
	assert.Equal(t, core.Unknown, vm.State)
}

func FuzzParseProviderID(f *testing.F) {
	for _, seed := range []string{
		"proxmox://lab/100", "proxmox://" + someUUID, "proxmox:///100", "proxmox://lab/0100",
		"proxmox://lab/100/..", "proxmox://lab/",
	} {
		f.Add(seed)
	}
	d := &driver{}
	f.Fuzz(func(t *testing.T, providerID string) {
		switch ref, ok := d.Parse(providerID); {
		case !ok:
		case ref == core.Ref{}:
			require.Equal(t, providerID, "proxmox://"+d.Locate(providerID, nil, nil).UUID)
		default:
			vmid, err := strconv.Atoi(ref.ID)
			require.NoError(t, err)
			require.Equal(t, providerID, fmt.Sprintf("proxmox://%s/%d", ref.Scope, vmid))
		}
	})
}

func TestARestoreOverAKnownVMHasItsUUIDDue(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 9}, withToken)
	vmid := l.Seed(pvesim.Guest{Status: "stopped", SMBIOS: "uuid=old"})
	require.False(t, l.list()[vmid].UUIDDue)
	l.Edit(vmid, func(g *pvesim.Guest) { g.Lock = "create" })
	assert.True(t, l.list()[vmid].UUIDDue)
	l.Edit(vmid, func(g *pvesim.Guest) { g.Lock, g.SMBIOS = "", "uuid=restored" })
	vm := l.list()[vmid]
	assert.False(t, vm.UUIDDue)
	assert.Equal(t, "restored", vm.UUID)
}

func TestARefusedTokenIsNotSentAgainAtOnce(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 9}, "token_id: ccm@pve!t, token_secret: wrong")
	began := time.Now()
	for range 50 {
		_, err := l.driver.List(t.Context(), "lab")
		require.ErrorContains(t, err, "the credentials were refused")
	}
	// Each pause is at least a second, however slow this machine is.
	assert.LessOrEqual(t, l.Requests("GET"), 1+int(time.Since(began)/time.Second))
}
