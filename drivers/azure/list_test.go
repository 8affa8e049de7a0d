package azure

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

// replayer asks the simulator only once for each URL, so that a benchmark counts the driver's work alone.
type replayer struct {
	simulator http.RoundTripper
	bodies    sync.Map
}

func (r *replayer) RoundTrip(request *http.Request) (*http.Response, error) {
	body, known := r.bodies.Load(request.URL.String())
	if !known {
		response, err := r.simulator.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		if body, err = io.ReadAll(response.Body); err != nil {
			return nil, err
		}
		r.bodies.Store(request.URL.String(), body)
	}
	replayed := io.NopCloser(bytes.NewReader(body.([]byte)))
	return &http.Response{StatusCode: http.StatusOK, Request: request, Body: replayed, ContentLength: -1}, nil
}

// BenchmarkList lists 1,000 VMs in four Uniform scale sets, as `make bench` has them.
func BenchmarkList(b *testing.B) {
	const machines = 1000
	cloud := armsim.Start(armsim.Options{PageSize: 250}, group)
	b.Cleanup(cloud.Close)
	for i := range machines {
		nics := oneNIC(fmt.Sprintf("10.0.%d.%d", i/250, i%250+4), "")
		cloud.Seed(armsim.VM{Kind: armsim.Uniform, Group: group, Set: fmt.Sprint("pool", i%4), Zone: "1", NICs: nics})
	}
	text := minimal("resourceManagerEndpoint: " + cloud.URL() + "\n" + withSecret)
	backend, _, err := open(text, &replayer{simulator: cloud.Transport()})
	require.NoError(b, err)
	d := backend.Driver.(*driver)
	d.quota.reads.SetLimit(rate.Inf)
	list := func() {
		vms, err := d.List(b.Context(), d.home)
		require.NoError(b, err)
		require.Len(b, vms, machines)
		require.Len(b, vms[0].Addresses, 1)
	}

	list()
	b.ReportAllocs()
	for b.Loop() {
		list()
	}
}
