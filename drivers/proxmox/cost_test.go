package proxmox

import (
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

func TestAListIsServedBeforeEveryConfigIsRead(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 9, Latency: configBudget}, withToken)
	for _, status := range []string{"stopped", "running", "running", "running"} {
		l.Seed(pvesim.Guest{Status: status, SMBIOS: "uuid=" + someUUID})
	}
	vms := l.list()
	assert.Equal(t, []bool{true, false, false, true},
		[]bool{vms[100].UUIDQueued, vms[101].UUIDQueued, vms[102].UUIDQueued, vms[103].UUIDQueued})

	var group sync.WaitGroup
	for range 5 {
		group.Go(func() {
			vm, err := l.driver.Complete(t.Context(), vms[103], time.Time{})
			assert.NoError(t, err)
			assert.Equal(t, someUUID, vm.UUID)
		})
	}
	group.Wait()
	assert.Equal(t, 3, l.Requests("/config"), "those who ask at once share a read")
	assert.False(t, l.list()[100].UUIDQueued)
}

func TestVMsThatCannotBeReadShareOneList(t *testing.T) {
	for name, lag := range map[string]time.Duration{
		"the list shows the host offline": 0,
		"the list does not show that yet": time.Hour,
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, pvesim.Options{Version: 9, Lag: lag}, withToken)
			for range 30 {
				l.Seed(pvesim.Guest{Host: "pve3"})
			}
			l.list()
			l.SetHostDown("pve3", 0)
			lists, forwarded := l.Requests("/resources"), l.Requests("/pve3/")
			for i := range 60 {
				vm, err := l.get(100 + i%30)
				require.NoError(t, err)
				require.Equal(t, []any{core.Unknown, "pve3"}, []any{vm.State, vm.Host})
			}
			assert.Equal(t, 1, l.Requests("/resources")-lists)
			assert.Equal(t, 2, l.Requests("/pve3/")-forwarded, "one call through each of two URLs")
		})
	}
}

func TestAnAnswerPastItsLimitIsRefusedByName(t *testing.T) {
	const devices = "/network-get-interfaces"
	rows := func(count int) string { return "[" + strings.Repeat("{},", count) + "{}]" }
	agentRows := func(count int) string { return `{"data":{"result":` + rows(count) + "}}" }
	for name, c := range map[string]struct {
		path, body string
		// length is announced in place of the body's own.
		length int
		want   string
	}{
		"a list of 100 MB":          {"/resources", "{", 100e6, "the answer has 95.4 MiB, and the limit is 64 MiB"},
		"a list of countless rows":  {"/resources", `{"data":` + rows(150_000) + "}", 0, "more than 100000 items"},
		"a guest that goes on":      {devices, agentRows(1e6), 0, "more than 2 MiB, and the limit is 2 MiB"},
		"countless empty devices":   {devices, agentRows(150_000), 0, "more than 100000 items"},
		"a guest hostname of 10 MB": {"/get-host-name", "{", 10e6, "the answer has 9.5 MiB, and the limit is 2 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, pvesim.Options{Version: 9}, withToken)
			vmid := l.Seed(pvesim.Guest{Agent: pvesim.AgentRunning})
			vm := l.list()[vmid]
			l.Intercept(func(w http.ResponseWriter, r *http.Request, cluster http.Handler) {
				if !strings.HasSuffix(r.URL.Path, c.path) {
					cluster.ServeHTTP(w, r)
					return
				}
				if c.length > 0 {
					w.Header().Set("Content-Length", strconv.Itoa(c.length))
				}
				_, _ = w.Write([]byte(c.body))
			})
			_, listErr := l.driver.List(t.Context(), "lab")
			_, addressErr := l.driver.GuestAddresses(t.Context(), vm)
			_, nameErr := l.driver.GuestHostname(t.Context(), vm)
			errs := map[string]error{"/resources": listErr, devices: addressErr, "/get-host-name": nameErr}
			for path, err := range errs {
				if path == c.path {
					require.ErrorContains(t, err, c.want)
				} else {
					require.NoError(t, err, "nothing else is affected")
				}
			}
		})
	}
}

func TestAListAtRestIsOneCall(t *testing.T) {
	for name, c := range map[string]struct {
		hosts   []string
		removed string
	}{
		"a cluster":                      {},
		"a lone host":                    {hosts: []string{"pve1"}},
		"a VM is left of a removed host": {removed: "pve3"},
		"and only one host remains":      {hosts: []string{"pve1", "pve2"}, removed: "pve2"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, pvesim.Options{Version: 9, Hosts: c.hosts}, withToken)
			l.Seed(pvesim.Guest{})
			if c.removed != "" {
				l.Seed(pvesim.Guest{Host: c.removed})
				l.RemoveHost(c.removed, time.Hour)
			}
			l.list()
			before := l.Requests("")
			for range 5 {
				l.list()
				l.driver.Hosts("lab")
			}
			assert.Equal(t, 5, l.Requests("")-before)
			assert.Equal(t, 1, l.Requests("/nodes/"), "one config, and none on a removed host")
		})
	}
}
