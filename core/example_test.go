package core_test

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/provider"
)

// rack is a platform whose VMs never change.
type rack []core.VM

func (rack) Traits() core.Traits  { return core.Traits{ScopeKind: "rack"} }
func (rack) Scopes() []core.Scope { return []core.Scope{"a"} }

func (rack) Parse(providerID string) (core.Ref, bool) {
	id, ours := strings.CutPrefix(providerID, "rack://a/")
	return core.Ref{Scope: "a", ID: id}, ours
}

func (r rack) List(context.Context, core.Scope) ([]core.VM, error) { return r, nil }

func (r rack) Get(_ context.Context, ref core.Ref) (core.VM, error) {
	for _, vm := range r {
		if vm.Ref == ref {
			return vm, nil
		}
	}
	return core.VM{}, core.ErrGone
}

// A driver only lists VMs. The core finds a Node's VM among them, here by its UUID.
func ExampleDriver() {
	const uuid = "7cdc1f83-5a0e-4b7d-9c11-0123456789ab"
	driver := rack{{
		Ref: core.Ref{Scope: "a", ID: "7"}, ProviderID: "rack://a/7", Name: "vm-7", UUID: uuid, State: core.Running,
		Addresses: []core.Address{{IP: netip.MustParseAddr("192.0.2.7"), Primary: true}},
	}}
	cluster := fake.NewClientset(&v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "worker"},
		Spec: v1.NodeSpec{Taints: []v1.Taint{
			{Key: cloudapi.TaintExternalCloudProvider, Effect: v1.TaintEffectNoSchedule},
		}},
		Status: v1.NodeStatus{NodeInfo: v1.NodeSystemInfo{SystemUUID: uuid}},
	})

	backend := core.Backend{Name: "rack", Driver: driver, Nodes: core.DefaultNodeSettings()}
	inspector := provider.Inspector{Backends: []core.Backend{backend}, Timeout: time.Minute}
	reports, err := inspector.Nodes(context.Background(), cluster, "")
	if err != nil {
		panic(err)
	}
	fmt.Println(reports[0].Action, reports[0].Node, "as", reports[0].VMName, "by", reports[0].Rule)
	fmt.Println(strings.Join(reports[0].Changes, "\n"))
	// Output:
	// initialise worker as vm-7 by uuid
	// providerID rack://a/7
	// addresses [] to [192.0.2.7]
}
