package fake

import (
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core/internal/record"
)

// UUIDs that differ from each other.
const (
	UUIDA = "aaaaaaa1-0000-4000-8000-000000000001"
	UUIDB = "bbbbbbb2-0000-4000-8000-000000000002"
)

// Node describes a Node object. The zero value is an initialised one that is silent.
type Node struct {
	Name, UUID, ProviderID string
	// On gives it the providerID and the record of a VM, as "<id>" in the region "eu" of the backend "lab".
	On string
	// Record replaces the record that On gives.
	Record *record.Record
	// New gives it the uninitialized taint.
	New bool
	// Status is that of its Ready condition, whose heartbeat is HeartbeatAge old.
	Status       v1.ConditionStatus
	HeartbeatAge time.Duration

	IP                  string
	Taints              []string
	Labels, Annotations map[string]string
}

// Object returns the Node as it is at a time. It was created an hour before.
func (n Node) Object(now time.Time) *v1.Node {
	object := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: n.Name, UID: types.UID(n.Name), ResourceVersion: "1",
			CreationTimestamp: metav1.NewTime(now.Add(-time.Hour)),
		},
		Spec: v1.NodeSpec{ProviderID: n.ProviderID},
		Status: v1.NodeStatus{
			NodeInfo: v1.NodeSystemInfo{SystemUUID: n.UUID},
			Conditions: []v1.NodeCondition{
				{Type: v1.NodeReady, Status: n.Status, LastHeartbeatTime: metav1.NewTime(now.Add(-n.HeartbeatAge))},
			},
		},
	}
	if n.On != "" {
		object.Spec.ProviderID = "fake://eu/" + n.On
	}
	if n.On != "" && n.Record == nil {
		n.Record = &record.Record{Backend: "lab", Scope: "eu", ID: n.On, Name: n.On, Rule: "name"}
		if strings.Contains(n.UUID, "-") {
			n.Record.UUID = n.UUID
		}
	}
	if n.Record != nil {
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, record.Annotation, n.Record.String())
	}
	for key, value := range n.Annotations {
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, key, value)
	}
	for key, value := range n.Labels {
		metav1.SetMetaDataLabel(&object.ObjectMeta, key, value)
	}
	if n.New {
		object.Spec.Taints = []v1.Taint{{Key: cloudapi.TaintExternalCloudProvider}}
	}
	for _, key := range n.Taints {
		object.Spec.Taints = append(object.Spec.Taints, v1.Taint{Key: key, Effect: v1.TaintEffectNoSchedule})
	}
	if n.IP != "" {
		object.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: n.IP}}
	}
	return object
}
