package kubevirt

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
)

func TestAPausedVMStillServesItsEndpoints(t *testing.T) {
	paused := &core.VM{State: core.Suspended, Booted: true}
	endpoint := core.Endpoint{VM: paused, IPs: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, Ready: true}
	found := endpointsOf([]core.Endpoint{endpoint}, v1.IPv4Protocol)
	require.Len(t, found, 1)
	assert.True(t, *found[0].Conditions.Ready)
}
