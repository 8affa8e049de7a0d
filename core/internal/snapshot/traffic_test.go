package snapshot

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhichNodesAskForTraffic(t *testing.T) {
	labelled := func(value string) v1.Node {
		return v1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1.LabelNodeExcludeBalancers: value}}}
	}
	scaledDown := []v1.Taint{{Key: "ToBeDeletedByClusterAutoscaler"}}
	for name, c := range map[string]struct {
		node v1.Node
		want bool
	}{
		"plain, though not Ready": {v1.Node{}, true},
		"cordoned":                {v1.Node{Spec: v1.NodeSpec{Unschedulable: true}}, true},
		"excluded":                {labelled("true"), false},
		"excluded by kubeadm":     {labelled(""), false},
		"excluded in other words": {labelled("no"), false},
		"not excluded":            {labelled("false"), true},
		"being scaled down":       {v1.Node{Spec: v1.NodeSpec{Taints: scaledDown}}, false},
		"being deleted":           {v1.Node{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: &metav1.Time{}}}, false},
	} {
		assert.Equal(t, c.want, NewNode(&c.node, time.Time{}).AsksForTraffic(), name)
	}
}
