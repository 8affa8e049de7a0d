package virt

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/hyperccm/hyperccm/core"
)

// oneNode answers every read alike, after a second.
type oneNode struct {
	corev1client.NodeInterface
	node  v1.Node
	err   error
	reads atomic.Int32
}

func (o *oneNode) Get(context.Context, string, metav1.GetOptions) (*v1.Node, error) {
	o.reads.Add(1)
	time.Sleep(time.Second)
	return &o.node, o.err
}

func nodeOf(t *testing.T, fields string) *oneNode {
	o := &oneNode{}
	const meta = "metadata: {name: a, labels: {topology.kubernetes.io/zone: east}}, "
	require.NoError(t, utilyaml.Unmarshal([]byte("{"+meta+fields+"}"), &o.node))
	return o
}

const ready = "status: {conditions: [{type: Ready, status: 'True'}]}"

func TestTheStateOfAHost(t *testing.T) {
	const cordoned = "spec: {unschedulable: true}, "
	synctest.Test(t, func(t *testing.T) {
		for fields, want := range map[string]core.HostState{
			ready:            core.HostUp,
			cordoned + ready: core.HostInMaintenance,
			cordoned + "status: {conditions: [{type: Ready, status: Unknown}]}": core.HostUnreachable,
			"status: {conditions: [{type: Ready, status: 'False'}]}":            core.HostUnreachable,
			"status: {conditions: [{type: DiskPressure, status: 'True'}]}":      core.HostUnreachable,
		} {
			host, err := newHosts(nodeOf(t, fields)).get(t.Context(), "a")
			require.NoError(t, err)
			assert.Equal(t, want, host.State, fields)
			assert.Equal(t, want == core.HostUnreachable, host.Cause != "", fields)
		}
	})
}

func TestOnlyTheAPIServerCanSayThatAHostWasRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := v1.Resource("nodes")
		host, err := newHosts(&oneNode{err: apierrors.NewNotFound(nodes, "a")}).get(t.Context(), "a")
		require.NoError(t, err)
		assert.Equal(t, core.HostUnreachable, host.State)
		assert.Contains(t, host.Cause, "removed")

		proxys404 := apierrors.NewGenericServerResponse(404, "get", nodes, "a", "", 0, true)
		for _, proxy := range []*oneNode{{err: proxys404}, {}} {
			_, err = newHosts(proxy).get(t.Context(), "a")
			require.Error(t, err)
			require.NotErrorIs(t, err, core.ErrDenied)
		}
	})
}

func TestReadsOfAHostAreSharedForTwoSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := nodeOf(t, ready)
		hosts := newHosts(node)
		var readers sync.WaitGroup
		for range 50 {
			readers.Go(func() {
				host, _ := hosts.get(t.Context(), "a")
				assert.Equal(t, core.HostUp, host.State)
			})
		}
		readers.Wait()
		assert.EqualValues(t, 1, node.reads.Load())

		node.node.Status.Conditions = nil
		time.Sleep(time.Second)
		host, _ := hosts.get(t.Context(), "a")
		assert.Equal(t, core.HostUnreachable, host.State)
	})
}

func TestARefusalToShowAHostIsKeptForAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := nodeOf(t, ready)
		node.err = apierrors.NewForbidden(v1.Resource("nodes"), "a", errors.New("no"))
		hosts := newHosts(node)
		for range 6 {
			_, err := hosts.get(t.Context(), "a")
			require.ErrorIs(t, err, core.ErrDenied)
			node.err = nil
			time.Sleep(10 * time.Second)
		}
		_, err := hosts.get(t.Context(), "a")
		require.NoError(t, err)
		assert.EqualValues(t, 2, node.reads.Load())
	})
}

func TestAZoneOutlastsAFailedReadOfItsHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := nodeOf(t, ready)
		hosts := newHosts(node)
		due := hosts.refreshZone(t.Context(), "a")
		assert.Equal(t, zoneKeptFor, time.Until(due))

		node.err = errors.New("no answer")
		time.Sleep(time.Minute)
		_, err := hosts.get(t.Context(), "a")
		require.Error(t, err)
		vm := core.VM{Host: "a"}
		hosts.place(&vm)
		assert.Equal(t, core.VM{Host: "a", Zone: "east"}, vm)
	})
}

func TestAServerIsSpeltInOneWay(t *testing.T) {
	for want, spellings := range map[string][]string{
		"https://infra.example:443": {
			"https://infra.example", "HTTPS://Infra.Example.:443/", "infra.example", "https://me:secret@infra.example",
		},
		"https://infra.example:6443":                 {"infra.example:6443", "https://infra.example:6443/"},
		"https://[fd00::1]:443":                      {"https://[FD00:0::0001]"},
		"https://rancher.example:443/k8s/clusters/a": {"https://rancher.example/k8s/clusters/a/"},
	} {
		for _, spelling := range spellings {
			assert.Equal(t, want, serverOf(spelling))
		}
	}
}
