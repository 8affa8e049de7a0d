package azure

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

func sharedFiles(t *testing.T, patterns ...string) (paths []string) {
	t.Helper()
	for _, pattern := range patterns {
		found, _ := filepath.Glob("../../../shared/" + pattern)
		if len(found) == 0 {
			t.Skip("needs other projects' samples and recordings, which are not part of this one")
		}
		paths = append(paths, found...)
	}
	return paths
}

type recording[Body any] struct {
	Status int
	Body   Body
}

func readRecording[Body any](t *testing.T, path string) (r recording[Body]) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &r))
	return r
}

func TestEverySampleLoads(t *testing.T) {
	for _, path := range sharedFiles(t, "samples/azure/*", "samples/machine-controller/azure-*") {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		backend, warnings, err := open(string(text), nil)
		require.NoError(t, err, path)
		assert.Empty(t, warnings, path)
		assert.Regexp(t, `^22222222-[0-9-]+/[a-z-]+$`, backend.Driver.Scopes()[0])
	}
}

func TestRecordedVMs(t *testing.T) {
	paths := sharedFiles(t, "data/azure/recorded-custodian/vm-get-instanceview.json",
		"data/azure/recorded/vmss-vm-get.json", "data/azure/recorded-custodian/nic-get-attached.json")
	d := &driver{}
	vm, _ := d.describe(readRecording[machine](t, paths[0]).Body)
	assert.Equal(t, core.VM{
		Ref: core.Ref{Scope: "00000000-0000-0000-0000-000000000000/test_vm", ID: "cctestvm"},
		ProviderID: "azure:///subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/test_vm" +
			"/providers/Microsoft.Compute/virtualMachines/cctestvm",
		Name: "cctestvm", UUID: "f6a6b9b2-9b99-45b0-8a18-025998fc74d0", Hostname: "vmmilaytvhe7nwq",
		State: core.Running, InstanceType: "Standard_A1_v2", Region: "southcentralus",
	}, vm)
	instance, _ := d.describe(readRecording[machine](t, paths[1]).Body)
	assert.Equal(t, []string{"testparentresource/0", "testParentResource_0", "Standard_D2s_v3"},
		[]string{instance.Ref.ID, instance.Name, instance.InstanceType})
	configuration := readRecording[nic](t, paths[2]).Body.Properties.IPConfigurations[0].Properties
	assert.Equal(t, "10.0.0.4", configuration.PrivateIPAddress)
	assert.Equal(t, "test_vm", plan.GroupOf(configuration.PublicIPAddress.ID))
}

func TestOnlySomeRecordedErrorsProveAVMGone(t *testing.T) {
	for _, path := range sharedFiles(t, "data/azure/re*/error-*") {
		recorded := readRecording[json.RawMessage](t, path)
		l := newLab(t, armsim.Options{})
		l.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.WriteHeader(recorded.Status)
			_, _ = w.Write(recorded.Body)
		})
		_, err := l.get(l.Seed(armsim.VM{Group: group, Name: "vm"}))
		require.Error(t, err)
		if strings.Contains(path, "-404-") && !strings.Contains(path, "subscription") {
			require.ErrorIs(t, err, core.ErrGone, path)
		} else {
			require.NotErrorIs(t, err, core.ErrGone, path)
		}
	}
}

// fieldsOf adds the path and JSON type of every field of a resource, or of a list's resources.
func fieldsOf(value any, path string, into map[string]bool) {
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			if key == "value" && path == "" {
				fieldsOf(field, "", into)
			} else {
				fieldsOf(field, path+"."+key, into)
			}
		}
	case []any:
		for _, item := range value {
			fieldsOf(item, path, into)
		}
	case string:
		into[path+" string"] = true
	default:
		into[path+" other"] = true
	}
}

func TestTheSimulatorInventsNoField(t *testing.T) {
	known := map[string]bool{}
	for _, path := range sharedFiles(t, "data/azure/*/*.json") {
		prefix := ""
		if strings.HasSuffix(path, "-instanceview.json") && !strings.Contains(path, "vm-get") {
			prefix = ".properties.instanceView"
		}
		fieldsOf(readRecording[any](t, path).Body, prefix, known)
	}

	l, served := newLab(t, armsim.Options{}), map[string]bool{}
	answers := make(chan []byte, 100)
	l.Intercept(func(w http.ResponseWriter, r *http.Request, arm http.Handler) {
		answer := httptest.NewRecorder()
		arm.ServeHTTP(answer, r)
		answers <- answer.Body.Bytes()
		w.WriteHeader(answer.Code)
		_, _ = w.Write(answer.Body.Bytes())
	})
	ips := []armsim.IP{{Private: "10.0.0.4", Public: "203.0.113.4"}, {Private: "fd00::4"}}
	nics := []armsim.NIC{{Primary: true, IPs: ips}}
	names := map[armsim.Kind]string{armsim.Standalone: "vm", armsim.Flex: "flex", armsim.Uniform: "uniform"}
	for kind, set := range names {
		vm := armsim.VM{Kind: kind, Group: group, Set: set, Name: set, ComputerName: "a", Zone: "1", NICs: nics}
		_, err := l.get(l.Seed(vm))
		require.NoError(t, err)
	}
	_, err := l.list()
	require.NoError(t, err)
	for len(answers) > 0 {
		var body any
		require.NoError(t, json.Unmarshal(<-answers, &body))
		fieldsOf(body, "", served)
	}
	require.Greater(t, len(served), 20)
	for field := range served {
		assert.True(t, known[field], field)
	}
}
