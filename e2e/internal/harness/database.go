package harness

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The database is the workload of a failover: a StatefulSet of one Pod, whose volume only one Node can have.
const (
	// DatabasePod is in the namespace default.
	DatabasePod    = "db-0"
	databaseVolume = "kubernetes.io/csi/disk.example.com^data"

	database = `
{apiVersion: v1, kind: PersistentVolume, metadata: {name: data}, spec: {
  accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: disk.example.com, volumeHandle: data}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: default, name: data}, spec: {
  accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, volumeName: data}}
---
{apiVersion: v1, kind: Service, metadata: {namespace: default, name: db}, spec: {
  selector: {app: db}, ports: [{port: 5432}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {namespace: default, name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers: [{name: db, image: example.com/db}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
`
)

// RunDatabase has the real kube-controller-manager and kube-scheduler run the database, with their defaults.
// They leave much behind, so no other test may use the cluster.
func (g *Guest) RunDatabase() {
	g.t.Helper()
	g.RunControllers(g.t, "*", "--cloud-provider=external", "--flex-volume-plugin-dir="+g.t.TempDir())
	g.RunComponent(g.t, Kubernetes("kube-scheduler"))
	g.Apply(g.t, database)
	// This is a CSI driver that takes no time.
	InBackground(g.t, func(ctx context.Context) {
		for _, attachment := range g.attachments(ctx) {
			if !attachment.Status.Attached {
				attachment.Status.Attached = true
				_ = g.Objects.Status().Update(ctx, &attachment) // The next round tries again.
			}
		}
	})
}

// PlayDatabase is RunDatabase where there is only an API server. It plays the
// controllers of StatefulSets, taints and volumes, and a scheduler that prefers the Nodes in this order.
func (g *Guest) PlayDatabase(nodes ...string) {
	g.t.Helper()
	// A step that fails is tried again in the next round.
	InBackground(g.t, func(ctx context.Context) { _ = g.playDatabase(ctx, nodes) })
}

func (g *Guest) playDatabase(ctx context.Context, nodes []string) error {
	isInService := func(name string) bool {
		node := &v1.Node{}
		err := g.Objects.Get(ctx, client.ObjectKey{Name: name}, node)
		return err == nil && !(Node{node}).HasTaint(v1.TaintNodeOutOfService)
	}
	pod, err := g.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(ctx, DatabasePod, metav1.GetOptions{})
	switch attachments := g.attachments(ctx); {
	case apierrors.IsNotFound(err):
		if i := slices.IndexFunc(nodes, isInService); i >= 0 {
			return g.Objects.Create(ctx, databasePod(nodes[i]))
		}
	case err != nil:
	case len(attachments) == 0:
		return g.attach(ctx, pod.Spec.NodeName)
	case attachments[0].Spec.NodeName != pod.Spec.NodeName:
		return g.Objects.Delete(ctx, &attachments[0])
	case pod.DeletionTimestamp == nil && !isInService(pod.Spec.NodeName):
		return g.Objects.Delete(ctx, pod, client.Preconditions{UID: &pod.UID})
	}
	return err
}

func databasePod(node string) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: DatabasePod},
		Spec:       v1.PodSpec{NodeName: node, Containers: []v1.Container{{Name: "db", Image: "example.com/db"}}},
	}
}

func (g *Guest) attach(ctx context.Context, node string) error {
	attachment := &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: "data"},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: "disk.example.com", NodeName: node,
			Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("data")},
		},
	}
	err := g.Objects.Create(ctx, attachment)
	attachment.Status.Attached = true
	return errors.Join(err, g.Objects.Status().Update(ctx, attachment))
}

// attachments returns those of the database, or none if they cannot be read.
func (g *Guest) attachments(ctx context.Context) []storagev1.VolumeAttachment {
	var list storagev1.VolumeAttachmentList
	_ = g.Objects.List(ctx, &list)
	return slices.DeleteFunc(list.Items, func(attachment storagev1.VolumeAttachment) bool {
		return attachment.Spec.Attacher != "disk.example.com"
	})
}

// DatabaseNode returns the Node to which the database's volume is attached, or "".
func (g *Guest) DatabaseNode() string {
	attachments := g.attachments(g.t.Context())
	if len(attachments) != 1 || !attachments[0].Status.Attached {
		return ""
	}
	return attachments[0].Spec.NodeName
}

// AwaitDatabaseOff waits until the database's volume is attached to any Node but this one, and returns that Node.
func (g *Guest) AwaitDatabaseOff(old string) (node string) {
	g.t.Helper()
	Poll{Limit: 2 * patience, Tick: 5 * usualTick}.Eventually(g.t, func() error {
		if node = g.DatabaseNode(); node == "" || node == old {
			return errors.New("the volume is not attached to another Node than " + old)
		}
		return nil
	})
	return node
}
