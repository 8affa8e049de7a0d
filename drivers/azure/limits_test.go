package azure

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/fake"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

func TestAListPastItsLimitIsRefusedByName(t *testing.T) {
	for want, answer := range map[string]func(w http.ResponseWriter, self string){
		"has no end": func(w http.ResponseWriter, self string) {
			fmt.Fprintf(w, `{"value": [], "nextLink": %q}`, self)
		},
		"more than 100000 items": func(w http.ResponseWriter, _ string) {
			fmt.Fprintf(w, `{"value": [%s{}]}`, strings.Repeat("{},", 100_000))
		},
		"the answer has 95.4 MiB, and the limit is 64 MiB": func(w http.ResponseWriter, _ string) {
			w.Header().Set("Content-Length", "100000000")
		},
	} {
		l := newLab(t, armsim.Options{})
		l.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) { answer(w, l.URL()+r.RequestURI) })
		_, err := l.list()
		assert.ErrorContains(t, err, want)
	}
}

func TestAPipeInPlaceOfTheFederatedTokenIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	keys := "useFederatedWorkloadIdentityExtension: true\naadFederatedTokenFile: " + path
	_, err := newLab(t, armsim.Options{}).with(keys).list()
	require.ErrorContains(t, err, "token file")
}

// urlRecorder answers no request.
type urlRecorder struct{ uris []string }

func (u *urlRecorder) Do(request *http.Request) (*http.Response, error) {
	u.uris = append(u.uris, strings.ToLower(request.URL.Path+"?"+request.URL.Query().Encode()))
	return nil, context.Canceled
}

// The driver builds these URLs itself, to spare the SDK's slow decoding.
func TestReadsAskForWhatTheSDKWould(t *testing.T) {
	l := newLab(t, armsim.Options{})
	ctx, name := t.Context(), strings.ToLower(group)
	var ours, theirs urlRecorder
	nics := oneNIC("10.0.0.4", "203.0.113.4")
	ids := []string{
		l.Seed(armsim.VM{Group: group, Name: "vm", NICs: nics}),
		l.Seed(armsim.VM{Kind: armsim.Uniform, Group: group, Set: "set", NICs: nics}),
	}
	requests := make(chan *http.Request, 100)
	l.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		requests <- r
		next.ServeHTTP(w, r)
	})
	_, err := l.list()
	require.NoError(t, err)
	for _, id := range ids {
		_, err := l.get(id)
		require.NoError(t, err)
	}
	for len(requests) > 0 {
		_, _ = ours.Do(<-requests) //nolint:bodyclose // There is none.
	}

	options := &arm.ClientOptions{
		ClientOptions: azcore.ClientOptions{Transport: &theirs, Retry: policy.RetryOptions{MaxRetries: -1}},
	}
	older := *options
	older.APIVersion = l.driver.versions.vms
	compute, err := armcompute.NewClientFactory(armsim.Subscription, &fake.TokenCredential{}, &older)
	require.NoError(t, err)
	network, err := armnetwork.NewClientFactory(armsim.Subscription, &fake.TokenCredential{}, options)
	require.NoError(t, err)
	vms, instances := compute.NewVirtualMachinesClient(), compute.NewVirtualMachineScaleSetVMsClient()
	interfaces, publicIPs := network.NewInterfacesClient(), network.NewPublicIPAddressesClient()
	view := new(armcompute.InstanceViewTypesInstanceView)
	_, _ = vms.NewListPager(name, nil).NextPage(ctx)
	_, _ = vms.Get(ctx, name, "vm", &armcompute.VirtualMachinesClientGetOptions{Expand: view})
	_, _ = compute.NewVirtualMachineScaleSetsClient().NewListPager(name, nil).NextPage(ctx)
	listOptions := &armcompute.VirtualMachineScaleSetVMsClientListOptions{Expand: new("instanceView")}
	_, _ = instances.NewListPager(name, "set", listOptions).NextPage(ctx)
	getOptions := &armcompute.VirtualMachineScaleSetVMsClientGetOptions{Expand: view}
	_, _ = instances.Get(ctx, name, "set", filepath.Base(ids[1]), getOptions)
	_, _ = interfaces.NewListPager(name, nil).NextPage(ctx)
	_, _ = interfaces.NewListVirtualMachineScaleSetNetworkInterfacesPager(name, "set", nil).NextPage(ctx)
	_, _ = publicIPs.NewListPager(name, nil).NextPage(ctx)
	_, _ = publicIPs.NewListVirtualMachineScaleSetPublicIPAddressesPager(name, "set", nil).NextPage(ctx)
	assert.ElementsMatch(t, theirs.uris, ours.uris)
}
