package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/workqueue"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// floor times a bare client that lists the Nodes and makes the framework's three writes for each. No CCM can be faster.
func floor(stage *harness.Stage, guest *harness.Guest, size int, most time.Duration) time.Duration {
	config, err := clientcmd.BuildConfigFromFlags("", allRights(guest))
	require.NoError(stage, err)
	config.QPS = -1
	config.ContentType = runtime.ContentTypeProtobuf
	config.DisableCompression = true
	client, ctx := kubernetes.NewForConfigOrDie(config).CoreV1(), stage.Context()
	nodes := watchNodes(stage, guest)

	start := time.Now()
	list, err := client.Nodes().List(ctx, metav1.ListOptions{})
	require.NoError(stage, err)
	workqueue.ParallelizeUntil(ctx, workers, size, func(i int) {
		node, ips := &list.Items[i], machineOf(i).IPs
		node.Spec.ProviderID = "floor://" + node.Name
		node.ManagedFields, node.Status.Images = nil, nil
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint v1.Taint) bool {
			return taint.Key == harness.UninitializedTaint
		})
		topology := []string{
			v1.LabelTopologyZone, v1.LabelFailureDomainBetaZone,
			v1.LabelTopologyRegion, v1.LabelFailureDomainBetaRegion,
		}
		for _, label := range topology {
			node.Labels[label] = "floor"
		}
		_, err := client.Nodes().Update(ctx, node, metav1.UpdateOptions{})
		assert.NoError(stage, err)
		_, err = client.Nodes().Patch(ctx, node.Name, types.StrategicMergePatchType, fmt.Appendf(nil,
			`{"status": {"addresses": [{"type": "InternalIP", "address": %q}, `+
				`{"type": "InternalIP", "address": %q}, {"$patch": "replace"}]}}`, ips[0], ips[1]),
			metav1.PatchOptions{}, "status")
		assert.NoError(stage, err)
		_, err = client.Events(metav1.NamespaceDefault).Create(ctx, &v1.Event{
			ObjectMeta:     metav1.ObjectMeta{Name: node.Name},
			InvolvedObject: v1.ObjectReference{Kind: "Node", Name: node.Name},
			Type:           v1.EventTypeNormal, Reason: "Synced", Message: "Node synced successfully",
		}, metav1.CreateOptions{})
		assert.NoError(stage, err)
	})
	nodes.awaitInitialised(stage, size, most)
	return time.Since(start)
}
