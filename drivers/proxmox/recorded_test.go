package proxmox

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

func readShared(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("../../../shared", path))
	if os.IsNotExist(err) {
		t.Skip("needs other projects' samples and recordings, which are not part of this one")
	}
	require.NoError(t, err)
	return data
}

func TestEverySampleLoads(t *testing.T) {
	for name, warnings := range map[string]int{
		"token": 0, "capmox": 0, "guest-addresses": 0, "ignored-keys": 4, "multi-region": 2,
	} {
		backend, got, err := open(string(readShared(t, "samples/proxmox/"+name+".yaml")))
		require.NoError(t, err, name)
		assert.Len(t, got, warnings, name)
		assert.NotEmpty(t, backend.Driver.Scopes(), name)
	}
}

func TestRecordedResponses(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 8}, "username: a@b, password: c")
	bodies := map[string][]byte{}
	for suffix, name := range map[string]string{
		"/ticket": "access-ticket", "/resources": "cluster-resources", "/permissions": "access-permissions",
		"/config": "qemu-config-during-clone", "/100/status/current": "qemu-status-current",
		"/100/agent/network-get-interfaces": "guest-interfaces-linux",
		"/102/agent/network-get-interfaces": "guest-interfaces-windows",
		"/200/agent/network-get-interfaces": "guest-error-with-status-200",
	} {
		bodies[suffix] = readShared(t, "data/proxmox/"+name+".json")
	}
	l.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		for suffix, body := range bodies {
			if strings.HasSuffix(r.URL.Path, suffix) {
				_, _ = w.Write(body)
				return
			}
		}
		w.WriteHeader(http.StatusForbidden)
	})

	vms := l.list()
	assert.NotContains(t, vms, 101, "a template")
	assert.Equal(t, []any{"server1", "node2", core.Running, true},
		[]any{vms[100].Name, vms[100].Zone, vms[100].State, vms[100].UUIDUnread})
	assert.Equal(t, core.Stopped, vms[102].State)
	assert.WithinDuration(t, time.Now().Add(-874373*time.Second), l.host("node2").Since, time.Minute)
	live, err := l.get(100)
	require.NoError(t, err)
	assert.Equal(t, core.Running, live.State)
	require.NoError(t, l.driver.regions["lab"].explainEmptyList(t.Context()))

	for vmid, want := range map[int]string{100: "192.0.2.123", 102: "192.0.2.45"} {
		addresses, err := l.driver.GuestAddresses(t.Context(), vms[vmid])
		require.NoError(t, err)
		var usable []string
		for _, address := range addresses {
			if address.IP.IsGlobalUnicast() {
				usable = append(usable, address.IP.String())
			}
		}
		assert.Equal(t, []string{want}, usable)
	}
	_, err = l.driver.GuestAddresses(t.Context(), vms[200])
	require.ErrorIs(t, err, errGuestRefused)
}

// schema is the part of Proxmox VE's API description that can be checked.
type schema struct {
	Type       string
	Optional   text
	Properties map[string]schema
	Items      *schema
}

func (s schema) check(t *testing.T, where string, value any) {
	switch value := value.(type) {
	case []any:
		assert.Equal(t, "array", s.Type, where)
		for _, item := range value {
			s.Items.check(t, where, item)
		}
	case map[string]any:
		assert.Contains(t, []string{"object", ""}, s.Type, where)
		for key, property := range s.Properties {
			if field, present := value[key]; present {
				property.check(t, where+" "+key, field)
			} else {
				assert.True(t, property.Optional.isTrue(), "%s lacks %s", where, key)
			}
		}
	case float64:
		assert.Contains(t, []string{"integer", "number", "boolean"}, s.Type, where)
	case string: // Perl gives a parameter back as the string that it came as.
		assert.True(t, s.Type == "string" || strings.HasSuffix(where, "nextid"), where)
	default:
		t.Errorf("%s is a %T", where, value)
	}
}

// Both what the driver asks and what the simulator answers must fit the platform's own schema.
func TestDriverAndSimulatorFitTheSchema(t *testing.T) {
	for version, name := range map[int]string{8: "schema-pve8.json", 9: "schema-pve9.json"} {
		var endpoints map[string]struct{ Parameters, Returns schema }
		require.NoError(t, json.Unmarshal(readShared(t, "data/proxmox/"+name), &endpoints))

		l := newLab(t, pvesim.Options{Version: version}, "username: a@b, password: c")
		l.SetAccount(pvesim.Account{ID: "a@b", Secret: "c", ACL: map[string][]string{"/": everything}})
		l.SetHAGroup("rack", "pve1")
		var called sync.Map
		l.Intercept(func(w http.ResponseWriter, r *http.Request, cluster http.Handler) {
			answer := httptest.NewRecorder()
			assert.NoError(t, r.ParseForm())
			cluster.ServeHTTP(answer, r)
			path := regexp.MustCompile(`/nodes/\w+/qemu/\d+`).ReplaceAllString(r.URL.Path, "/nodes/{node}/qemu/{vmid}")
			key := r.Method + " " + strings.TrimPrefix(path, "/api2/json")
			if key == "GET /cluster/ha/status/current" { // Our excerpt of the schema lacks it.
				_, _ = io.Copy(w, answer.Body)
				return
			}
			called.Store(key, true)
			for parameter := range r.Form {
				assert.Contains(t, endpoints[key].Parameters.Properties, parameter, key)
			}
			var body struct{ Data any }
			answered := assert.Contains(t, endpoints, key) && answer.Code == http.StatusOK
			if answered && assert.NoError(t, json.Unmarshal(answer.Body.Bytes(), &body)) {
				endpoints[key].Returns.check(t, key, body.Data)
			}
			w.WriteHeader(answer.Code)
			_, _ = io.Copy(w, answer.Body)
		})

		l.list()
		l.Seed(pvesim.Guest{
			Name: "a", SMBIOS: "uuid=" + someUUID, Cores: 2, MemoryMiB: 1024,
			Agent: pvesim.AgentRunning, HAState: "started", Lock: "backup",
		})
		vm := l.list()[100]
		_, hostnameErr := l.driver.GuestHostname(t.Context(), vm)
		_, addressErr := l.driver.GuestAddresses(t.Context(), vm)
		_, aliveErr := l.get(100)
		_, goneErr := l.get(101)
		assert.Equal(t, []error{nil, nil, nil, core.ErrGone}, []error{hostnameErr, addressErr, aliveErr, goneErr})
		for key := range endpoints {
			_, wasCalled := called.Load(key)
			assert.True(t, wasCalled || key == "GET /version" || key == "GET /cluster/status", key)
		}
	}
}
