package harness

import (
	"fmt"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Kubelet describes how a kubelet registers its Node.
type Kubelet struct {
	Name       string
	UUID       string
	ProviderID string
	// NodeIP is the value of --node-ip.
	NodeIP      string
	Labels      map[string]string
	Annotations map[string]string
	PodCIDRs    []string
	NotReady    bool
	// Initialised leaves the taint out, as for a Node that another CCM has served.
	Initialised bool
	// Bulky gives the Node as many labels, conditions and images as a working one has.
	Bulky bool
}

// Register creates a Node as a kubelet with --cloud-provider=external does.
func (g *Guest) Register(kubelet Kubelet) {
	g.t.Helper()
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: kubelet.Name, Labels: kubelet.Labels, Annotations: kubelet.Annotations},
		Spec:       v1.NodeSpec{ProviderID: kubelet.ProviderID, PodCIDRs: kubelet.PodCIDRs},
		Status: v1.NodeStatus{
			NodeInfo:   v1.NodeSystemInfo{SystemUUID: kubelet.UUID},
			Addresses:  []v1.NodeAddress{{Type: v1.NodeHostName, Address: kubelet.Name}},
			Conditions: []v1.NodeCondition{readiness(!kubelet.NotReady)},
		},
	}
	if kubelet.NodeIP != "" {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, "alpha.kubernetes.io/provided-node-ip", kubelet.NodeIP)
	}
	if !kubelet.Initialised {
		node.Spec.Taints = []v1.Taint{{Key: UninitializedTaint, Value: "true", Effect: v1.TaintEffectNoSchedule}}
	}
	if kubelet.Bulky {
		addBulk(node)
	}
	require.NoError(g.t, g.Objects.Create(g.t.Context(), node))
}

func readiness(ready bool) v1.NodeCondition {
	condition := v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionUnknown, LastHeartbeatTime: metav1.Now()}
	if ready {
		condition.Status = v1.ConditionTrue
	}
	return condition
}

// addBulk adds what a working kubelet reports, and what every CCM thus has to read.
func addBulk(node *v1.Node) {
	for key, value := range map[string]string{
		v1.LabelHostname:          node.Name,
		v1.LabelOSStable:          "linux",
		v1.LabelArchStable:        "amd64",
		"beta.kubernetes.io/os":   "linux",
		"beta.kubernetes.io/arch": "amd64",
	} {
		metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
	}
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, "volumes.kubernetes.io/controller-managed-attach-detach", "true")
	status := &node.Status
	status.Capacity = v1.ResourceList{}
	capacity := map[v1.ResourceName]string{
		"cpu":               "4",
		"memory":            "8Gi",
		"pods":              "110",
		"ephemeral-storage": "80Gi",
		"hugepages-1Gi":     "0",
		"hugepages-2Mi":     "0",
	}
	for name, amount := range capacity {
		status.Capacity[name] = resource.MustParse(amount)
	}
	status.Allocatable = status.Capacity
	for _, kind := range []v1.NodeConditionType{v1.NodeMemoryPressure, v1.NodeDiskPressure, v1.NodePIDPressure} {
		status.Conditions = append(status.Conditions, v1.NodeCondition{
			Type:              kind,
			Status:            v1.ConditionFalse,
			Reason:            "KubeletHasNo" + string(kind),
			Message:           "kubelet has no " + string(kind),
			LastHeartbeatTime: metav1.Now(),
		})
	}
	for i := range 20 {
		image := fmt.Sprint("registry.example.com/team/application-", i)
		status.Images = append(status.Images, v1.ContainerImage{
			Names: []string{fmt.Sprintf("%s@sha256:%064x", image, i), image + ":v1.2.3"}, SizeBytes: 1 << 27,
		})
	}
}
