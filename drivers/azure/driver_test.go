package azure

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/cert"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/drivertest"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

const group = "Orchard-RG"

var withSecret = fmt.Sprintf("aadClientSecret: %q", armsim.Secret)

// TestMain keeps the machine's own Azure settings out.
func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "AZURE_") || strings.HasPrefix(name, "IDENTITY_") {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

// open sends every call through the transport; with nil, none may be made.
func open(text string, transport http.RoundTripper) (core.Backend, []string, error) {
	file, err := config.Parse("f", []byte(text))
	if err != nil {
		return core.Backend{}, nil, err
	}
	backend, err := Open(file, func(http.RoundTripper) http.RoundTripper { return noNetwork{transport} })
	return backend, file.Warnings(), err
}

type noNetwork struct{ http.RoundTripper }

func minimal(more string) string {
	return fmt.Sprintf("tenantId: %s\nsubscriptionId: %s\naadClientId: %s\nresourceGroup: %s\n%s\n",
		armsim.Tenant, armsim.Subscription, armsim.ClientID, group, more)
}

// oneNIC returns the NICs of a VM with one private address, and a public one unless that is empty.
func oneNIC(private, public string) []armsim.NIC {
	return []armsim.NIC{{IPs: []armsim.IP{{Private: private, Public: public}}}}
}

type lab struct {
	*armsim.Cloud
	driver *driver
	t      *testing.T
}

func newLab(t *testing.T, options armsim.Options) lab {
	l := lab{Cloud: armsim.Start(options, group, "Network-RG"), t: t}
	t.Cleanup(l.Close)
	return l.with(withSecret)
}

// with returns the lab with a new driver.
func (l lab) with(keys string) lab {
	backend, _, err := open(minimal("resourceManagerEndpoint: "+l.URL()+"\n"+keys), l.Transport())
	require.NoError(l.t, err)
	l.driver = backend.Driver.(*driver)
	return l
}

func (l lab) list() ([]core.VM, error) { return l.driver.List(l.t.Context(), l.driver.home) }

func (l lab) get(id string) (core.VM, error) {
	ref, ok := l.driver.Parse("azure://" + id)
	require.True(l.t, ok, id)
	return l.driver.Get(l.t.Context(), ref)
}

func write(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

type platform struct {
	lab
	kind armsim.Kind
	ids  map[string]string
}

var _ drivertest.Suspender = platform{}

func (p platform) Driver() core.Driver { return p.driver }
func (p platform) Stop(name string)    { p.SetPower(p.ids[name], "deallocated") }
func (p platform) Start(name string)   { p.SetPower(p.ids[name], "running") }
func (p platform) Suspend(name string) { p.Hibernate(p.ids[name]) }
func (p platform) Delete(name string)  { p.Cloud.Delete(p.ids[name]) }

func (p platform) Create(m drivertest.Machine) string {
	nics := oneNIC(m.IP.String(), "")
	id := p.Cloud.Create(armsim.VM{Kind: p.kind, Group: group, Set: "pool", Name: m.Name, VMID: m.UUID, NICs: nics})
	p.Edit(id, func(vm *armsim.VM) { vm.Name = m.Name })
	p.ids[m.Name] = id
	return "azure://" + strings.Replace(id, group, strings.ToLower(group), 1)
}

func (p platform) Faults() (faults []drivertest.Fault) {
	raw := func(status int, body string) armsim.Interceptor {
		return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.WriteHeader(status)
			_, _ = w.Write([]byte(body))
		}
	}
	for name, fault := range map[string]armsim.Interceptor{
		"401": armsim.Fail(401, "InvalidAuthenticationTokenTenant"), "403": armsim.Fail(403, "AuthorizationFailed"),
		"subscription": armsim.Fail(404, "SubscriptionNotFound"), "502": armsim.Fail(502, "ResourceNotFound"),
		"proxy 404": raw(404, "Not Found"), "proxy 200": raw(200, "{}"),
		"hang": func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() },
	} {
		faults = append(faults, drivertest.Fault{Name: name, Begin: func() func() {
			p.Intercept(fault)
			return func() { p.Intercept(nil) }
		}})
	}
	return faults
}

func TestConformance(t *testing.T) {
	kinds := map[string]armsim.Kind{"Standalone": armsim.Standalone, "Flex": armsim.Flex, "Uniform": armsim.Uniform}
	for name, kind := range kinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			drivertest.Run(t, func(t *testing.T) drivertest.Platform {
				l := newLab(t, armsim.Options{PageSize: 1, Lag: 100 * time.Millisecond})
				return platform{lab: l, kind: kind, ids: map[string]string{}}
			})
		})
	}
}

func TestState(t *testing.T) {
	l := newLab(t, armsim.Options{})
	for i, c := range []struct {
		power, provisioning string
		hibernated          bool
		want                core.State
		idle                bool
	}{
		{power: "running", provisioning: "Updating", want: core.Running},
		{power: "running", provisioning: "Failed", want: core.Running},
		{power: "stopped", want: core.Stopped},
		{power: "deallocated", want: core.Stopped},
		{power: "starting", want: core.Changing},
		{power: "stopping", want: core.Changing},
		{power: "deallocating", want: core.Changing},
		{power: "stopped", provisioning: "Creating", want: core.Changing, idle: true},
		{power: "deallocated", provisioning: "Updating", want: core.Changing, idle: true},
		{power: "deallocated", provisioning: "Deleting", want: core.Changing, idle: true},
		{power: "deallocated", provisioning: "Failed", want: core.Changing, idle: true},
		{power: "unknown", want: core.Unknown},
		{power: "deallocated", hibernated: true, want: core.Suspended},
		{power: "deallocated", provisioning: "Updating", hibernated: true, want: core.Suspended},
		{power: "deallocated", provisioning: "Failed", hibernated: true, want: core.Suspended},
		{power: "starting", provisioning: "Updating", hibernated: true, want: core.Changing},
		{power: "running", hibernated: true, want: core.Running},
	} {
		vm, err := l.get(l.Seed(armsim.VM{
			Group: group, Name: fmt.Sprint("vm", i),
			Power: c.power, Provisioning: c.provisioning, Hibernated: c.hibernated,
		}))
		require.NoError(t, err)
		assert.Equal(t, c.want, vm.State, "%+v", c)
		assert.Equal(t, c.idle, vm.Idle, "%+v", c)
	}
}

func TestTheServerIsTheResourceManagerInOneSpelling(t *testing.T) {
	t.Setenv("AZURE_ENVIRONMENT_FILEPATH", write(t, `{"resourceManagerEndpoint": "https://arm.example.com/",
		"activeDirectoryEndpoint": "https://login.example.com", "tokenAudience": "a"}`))
	for keys, want := range map[string]string{
		"":                       "management.azure.com",
		"cloud: AzureCloud":      "management.azure.com",
		"cloud: AzureChinaCloud": "management.chinacloudapi.cn",
		"cloud: AzureStackCloud": "arm.example.com",
		"resourceManagerEndpoint: https://Management.Azure.com:443/": "management.azure.com",
		"resourceManagerEndpoint: https://arm.example.com:8443/hub/": "arm.example.com:8443/hub",
	} {
		backend, _, err := open(minimal(withSecret+"\n"+keys), nil)
		require.NoError(t, err)
		d := backend.Driver.(*driver)
		assert.Equal(t, []string{want}, d.Servers(d.home), keys)
	}
}

func TestAFlexMemberUnderAUniformIDIsNotGone(t *testing.T) {
	l := newLab(t, armsim.Options{})
	id := l.Seed(armsim.VM{Kind: armsim.Flex, Group: group, Set: "flex", Name: "flex_12345678"})
	_, err := l.get(strings.Replace(id, "/virtualMachines/", "/virtualMachineScaleSets/flex/virtualMachines/", 1))
	require.ErrorContains(t, err, "the set is Flexible")
}

func TestOne429PausesEveryCall(t *testing.T) {
	l := newLab(t, armsim.Options{})
	id := l.Seed(armsim.VM{Group: group, Name: "vm"})
	l.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Retry-After", "1200")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	_, err := l.list()
	require.ErrorIs(t, err, errThrottled)
	l.Intercept(nil)
	_, err = l.get(id)
	require.ErrorIs(t, err, errThrottled)
	assert.Equal(t, 1, l.Requests("/subscriptions/"))
}

func TestAddressesSurviveWhatCannotBeRead(t *testing.T) {
	l := newLab(t, armsim.Options{})
	l.Seed(armsim.VM{Group: group, Name: "vm", NICs: oneNIC("10.0.0.4", "203.0.113.4")})
	listUnder := func(fault armsim.Interceptor) core.VM {
		l.Intercept(func(w http.ResponseWriter, r *http.Request, arm http.Handler) {
			if strings.HasSuffix(r.URL.Path, "/publicIPAddresses") {
				fault(w, r, arm)
			} else {
				arm.ServeHTTP(w, r)
			}
		})
		vms, err := l.list()
		require.NoError(t, err)
		return vms[0]
	}
	failing, denied := listUnder(armsim.Fail(500, "InternalError")), listUnder(armsim.Fail(403, "AuthorizationFailed"))
	assert.Empty(t, failing.Addresses)
	assert.Contains(t, failing.Awaiting, "500 InternalError")
	assert.Len(t, denied.Addresses, 1)
	assert.Len(t, denied.Warnings, 1)
}

func TestAnyFieldMayBeAbsent(t *testing.T) {
	l := newLab(t, armsim.Options{})
	id := "/subscriptions/" + armsim.Subscription + "/resourceGroups/" + group + "/providers/Microsoft."
	l.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		fmt.Fprintf(w, `{"value": [null, {}, {"name": "set"}, {"id": "%sCompute/virtualMachines/bare"},
			{"id": "%[1]sCompute/virtualMachines/holes", "zones": [null],
			"properties": {"osProfile": {}, "instanceView": {"statuses": [null, {}]},
				"networkProfile": {"networkInterfaces": [null, {}, {"id": "%[1]sNetwork/networkInterfaces/nic"}]}}},
			{"id": "%[1]sNetwork/networkInterfaces/nic", "properties": {"ipConfigurations": [null, {},
			{"properties": {"privateIPAddress": "10.0.0.4", "publicIPAddress": {}}}]}}]}`, id)
	})
	vms, err := l.list()
	require.NoError(t, err)
	require.NotEmpty(t, vms)
	last := vms[len(vms)-1]
	assert.Equal(t, []string{"holes", "", "10.0.0.4"}, []string{last.Name, last.Zone, last.Addresses[0].IP.String()})
}

func TestANextLinkCannotLeadElsewhere(t *testing.T) {
	l := newLab(t, armsim.Options{})
	l.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		fmt.Fprint(w, `{"value": [], "nextLink": "https://127.0.0.1:1/next"}`)
	})
	_, err := l.list()
	require.ErrorContains(t, err, "another host")
}

func TestEveryKindOfCredential(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	certificate, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "ccm"}, key)
	require.NoError(t, err)
	bundle := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})) +
		string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
	tokenFile := write(t, armsim.FederatedToken)
	const managed = "aadClientSecret: msi\nuseManagedIdentityExtension: true\n"

	for name, c := range map[string]struct{ keys, variable, value, request string }{
		"certificate": {keys: "aadClientCertPath: " + write(t, bundle)},
		"workload": {
			keys:    managed + "useFederatedWorkloadIdentityExtension: true\naadFederatedTokenFile: " + tokenFile,
			request: "/oauth2/",
		},
		"workload from env": {
			keys: "aadClientSecret: wrong", variable: "AZURE_FEDERATED_TOKEN_FILE", value: tokenFile,
		},
		"secret from env":    {keys: "aadClientSecret: wrong", variable: "AZURE_CLIENT_SECRET", value: armsim.Secret},
		"system identity":    {keys: managed, request: "/identity/token"},
		"identity by client": {keys: managed + "userAssignedIdentityID: abc", request: "client_id=abc"},
		"identity by ID":     {keys: managed + "userAssignedIdentityID: /subscriptions/x", request: "mi_res_id="},
		"API versions":       {keys: withSecret + "\ncomputeAPIVersion: 2020-06-01", request: "api-version=2020-06-01"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, armsim.Options{})
			t.Setenv("IDENTITY_ENDPOINT", l.IdentityEndpoint())
			t.Setenv("IDENTITY_HEADER", armsim.IdentityHeader)
			if c.variable != "" {
				t.Setenv(c.variable, c.value)
			}
			_, err := l.with(c.keys).list()
			require.NoError(t, err)
			assert.Positive(t, l.Requests(c.request))
		})
	}
}

func TestAzureStackEnvironmentFile(t *testing.T) {
	l := newLab(t, armsim.Options{})
	id := l.Seed(armsim.VM{Group: group, Name: "vm", Zone: "2", FaultDomain: 1})
	t.Setenv("AZURE_ENVIRONMENT_FILEPATH", write(t,
		fmt.Sprintf(`{"resourceManagerEndpoint": %q, "activeDirectoryEndpoint": %[1]q, "tokenAudience": %q}`,
			l.URL(), armsim.Audience)))
	for keys, zone := range map[string]string{"": "1", "disableAzureStackCloud: true": "westeurope-2"} {
		vm, err := l.with(withSecret + "\ncloud: AzureStackCloud\n" + keys).get(id)
		require.NoError(t, err)
		assert.Equal(t, zone, vm.Zone)
	}
	assert.Zero(t, l.Requests("/metadata/"))
}

func TestSettings(t *testing.T) {
	for name, host := range map[string]string{
		"AZUREPUBLICCLOUD":  "management.azure.com",
		"AzureChinaCloud":   "management.chinacloudapi.cn",
		"azureusgovernment": "management.usgovcloudapi.net",
	} {
		const keys = "\nnodeInstanceNotFoundGracePeriodInSeconds: 600\nvmCacheTTLInSeconds: 1\ntennantId: x"
		backend, warnings, err := open(minimal(withSecret+"\nCLOUD: "+name+keys), nil)
		require.NoError(t, err)
		where, err := backend.Driver.(*driver).resolve(t.Context(), nil)
		require.NoError(t, err)
		assert.Equal(t, "https://"+host, where.manager)
		assert.Equal(t, 10*time.Minute, backend.Nodes.DeletionGrace)
		assert.Equal(t, []string{`f:9: tennantId: unknown key, ignored; the nearest known key is "tenantId"`}, warnings)
	}

	for text, want := range map[string]string{
		minimal(withSecret + "\ncloud: AzurePubicCloud"): "f:6: cloud: no such cloud",
		minimal(withSecret + "\ncloud: AzureStackCloud"): "needs resourceManagerEndpoint",
		minimal(withSecret + "\nTenantID: x"):            "f:6: TenantID: also set on line 1",
		minimal(""):                                      "aadClientSecret: give this",
		minimal("aadClientCertPath: SECRET"):             "f:5: aadClientCertPath: cannot be read",
		"subscriptionId: SECRET":                         "f:1: subscriptionId: write the ID",
		"tenantId: x":                                    "resourceGroup: write the name",
		minimal("aadMSIDataPlaneIdentityPath: SECRET"): "f:5: aadMSIDataPlaneIdentityPath: " +
			"this kind of identity is not supported",
	} {
		if _, _, err := open(text, nil); assert.ErrorContains(t, err, want) {
			assert.NotContains(t, err.Error(), "SECRET")
		}
	}
}

func FuzzParseProviderID(f *testing.F) {
	const start = "azure:///subscriptions/" + armsim.Subscription + "/resourceGroups/RG/providers/Microsoft.Compute/"
	for _, rest := range []string{
		"virtualMachines/a", "virtualMachineScaleSets/s/virtualMachines/s_3", "virtualMachines/..",
		"virtualMachines/a?b",
	} {
		f.Add(start + rest)
	}
	d := &driver{}
	f.Fuzz(func(t *testing.T, providerID string) {
		if ref, ok := d.Parse(providerID); ok {
			// Each part goes into a URL.
			require.Regexp(t, `^[^/?#.][^/?#]*(/\d+)?$`, ref.ID)
			require.Regexp(t, `^[0-9a-f-]{36}/[^/?#.][^/?#]*$`, ref.Scope)
			require.Equal(t, strings.ToLower(ref.String()), ref.String())
		}
	})
}
