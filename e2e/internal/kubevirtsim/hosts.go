package kubevirtsim

import (
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
)

// AddHost creates a Ready Node of the KubeVirt cluster, and returns its name.
func (n *Namespace) AddHost(zone, region string) string {
	n.t.Helper()
	host := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:   "host-" + rand.String(5),
			Labels: map[string]string{v1.LabelTopologyZone: zone, v1.LabelTopologyRegion: region},
		},
		Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
	}
	require.NoError(n.t, n.cluster.Objects.Create(n.t.Context(), host))
	return host.Name
}

// CutOffHost makes a host's kubelet fall silent, and returns what ends that. Its VMIs stay Running.
func (n *Namespace) CutOffHost(name string) (end func()) {
	n.t.Helper()
	n.setHostReady(name, v1.ConditionUnknown)
	return func() { n.setHostReady(name, v1.ConditionTrue) }
}

func (n *Namespace) setHostReady(name string, status v1.ConditionStatus) {
	n.t.Helper()
	nodes := n.cluster.Client.CoreV1().Nodes()
	host, err := nodes.Get(n.t.Context(), name, metav1.GetOptions{})
	require.NoError(n.t, err)
	host.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: status}}
	_, err = nodes.UpdateStatus(n.t.Context(), host, metav1.UpdateOptions{})
	require.NoError(n.t, err)
}
