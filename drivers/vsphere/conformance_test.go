package vsphere_test

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/drivertest"
	"github.com/hyperccm/hyperccm/drivers/vsphere"
	"github.com/hyperccm/hyperccm/internal/simulators/vspheresim"
)

const scope = core.Scope("lab")

func start(t *testing.T) *vspheresim.VCenter {
	t.Helper()
	vc := vspheresim.Start("")
	t.Cleanup(vc.Close)
	return vc
}

// cloudConfig ends within the entry, so that a test can add keys to that or to the file.
func cloudConfig(vc *vspheresim.VCenter) string {
	return fmt.Sprintf(
		"vcenter:\n  lab:\n    server: %s\n    port: %d\n    thumbprint: %s\n    user: %s\n    password: %s\n",
		vc.Address().Addr(), vc.Address().Port(), vc.Thumbprint(), vspheresim.User, vc.Password())
}

func tryOpen(text string) (core.Backend, *config.File, error) {
	file, err := config.Parse("vsphere.conf", []byte(text))
	if err != nil {
		return core.Backend{}, nil, err
	}
	backend, err := vsphere.Open(file, func(next http.RoundTripper) http.RoundTripper { return next })
	return backend, file, err
}

func open(t *testing.T, text string) core.Driver {
	t.Helper()
	backend, _, err := tryOpen(text)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = backend.Driver.(io.Closer).Close() })
	return backend.Driver
}

type platform struct {
	vc     *vspheresim.VCenter
	driver core.Driver
}

func TestConformance(t *testing.T) {
	t.Parallel()
	for name, more := range map[string]string{
		"in all datacenters": "",
		"with zones":         "    datacenters: [dc-east, /europe/dc-west]\n" + zoneKeys,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			drivertest.Run(t, func(t *testing.T) drivertest.Platform {
				vc := start(t)
				vc.SetTags("dc-east", zone("a"), region("east"))
				return platform{vc, open(t, cloudConfig(vc)+more)}
			})
		})
	}
}

const zoneKeys = "labels: {zone: k8s-zone, region: k8s-region}\n"

func zone(name string) vspheresim.Tag   { return vspheresim.Tag{Category: "k8s-zone", Name: name} }
func region(name string) vspheresim.Tag { return vspheresim.Tag{Category: "k8s-region", Name: name} }

func (p platform) Driver() core.Driver { return p.driver }

func (p platform) Create(m drivertest.Machine) string {
	return p.vc.Create(vspheresim.Machine{Name: m.Name, UUID: m.UUID, Guest: vspheresim.Guest{
		Hostname: m.GuestHostname, NICs: []vspheresim.NIC{{Network: "VM Network", IPs: []string{m.IP.String()}}},
	}})
}

func (p platform) Stop(name string)    { p.vc.SetPower(name, types.VirtualMachinePowerStatePoweredOff) }
func (p platform) Start(name string)   { p.vc.SetPower(name, types.VirtualMachinePowerStatePoweredOn) }
func (p platform) Suspend(name string) { p.vc.SetPower(name, types.VirtualMachinePowerStateSuspended) }
func (p platform) Delete(name string)  { p.vc.Destroy(name) }

func (p platform) CutOff(string) func() { return p.vc.LoseHost(vspheresim.HostName(0)) }

func (p platform) Faults() []drivertest.Fault {
	answering := func(name string, answer func(http.ResponseWriter, *http.Request)) drivertest.Fault {
		return drivertest.Fault{Name: name, Begin: func() func() {
			p.vc.Break(func(w http.ResponseWriter, r *http.Request, _ http.Handler) { answer(w, r) })
			return func() { p.vc.Break(nil) }
		}}
	}
	return []drivertest.Fault{
		{Name: "a restart", Begin: p.vc.Restart},
		{Name: "no role", Begin: func() func() {
			p.vc.Deny(true)
			return func() { p.vc.Deny(false) }
		}},
		answering("silence", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }),
		answering("a proxy's 404", http.NotFound),
		answering("a login page", func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "<html>Log in</html>")
		}),
		answering("an empty answer", func(http.ResponseWriter, *http.Request) {}),
		answering("an empty envelope", func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, `<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"><Body></Body></Envelope>`)
		}),
		answering("a broken connection", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }),
	}
}
