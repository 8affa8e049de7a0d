// Package installed finds a hyperccm that is installed in a cluster, and reads what its Pod reads.
package installed

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

const name = "hyperccm"

// Workload is a Deployment or a DaemonSet that runs hyperccm.
type Workload struct {
	Kind, Namespace, Name string
	Pod                   v1.PodSpec
	Container             v1.Container
	// Wanted counts the Pods that there should be, and Ready those that are.
	Wanted, Ready int32

	cluster kubernetes.Interface
}

func (w Workload) String() string { return w.Kind + " " + w.Namespace + "/" + w.Name }

// Find returns the Workloads in a namespace. With "" it looks in all of them, or in kube-system if that is forbidden.
func Find(ctx context.Context, cluster kubernetes.Interface, namespace string) ([]Workload, error) {
	deployments, err := cluster.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{})
	if apierrors.IsForbidden(err) && namespace == "" {
		return Find(ctx, cluster, metav1.NamespaceSystem)
	} else if err != nil {
		return nil, fmt.Errorf("looking for hyperccm's Deployment: %w", err)
	}
	daemonSets, err := cluster.AppsV1().DaemonSets(namespace).List(ctx, metav1.ListOptions{})
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("looking for hyperccm's DaemonSet: %w", err)
	}

	var found []Workload
	add := func(kind string, object metav1.ObjectMeta, pod v1.PodSpec, wanted, ready int32) {
		if i := slices.IndexFunc(pod.Containers, runsHyperccm); i >= 0 {
			found = append(found, Workload{
				Kind: kind, Namespace: object.Namespace, Name: object.Name,
				Pod: pod, Container: pod.Containers[i], Wanted: wanted, Ready: ready, cluster: cluster,
			})
		}
	}
	for _, d := range deployments.Items {
		add("Deployment", d.ObjectMeta, d.Spec.Template.Spec, *d.Spec.Replicas, d.Status.ReadyReplicas)
	}
	for _, d := range daemonSets.Items {
		add("DaemonSet", d.ObjectMeta, d.Spec.Template.Spec, d.Status.DesiredNumberScheduled, d.Status.NumberReady)
	}
	return found, nil
}

// runsHyperccm goes by the container, because another CCM's manifest with its image swapped has none of our labels.
func runsHyperccm(container v1.Container) bool {
	return container.Name == name || imageName(container.Image) == name
}

// imageName returns the name of an image without its registry, tag and digest.
func imageName(image string) string {
	image, _, _ = strings.Cut(image, "@")
	image, _, _ = strings.Cut(path.Base(image), ":")
	return image
}

// CommandLine returns the name that hyperccm is called by, and its arguments.
func (w Workload) CommandLine() (calledAs string, args []string) {
	if len(w.Container.Command) == 0 {
		return name, w.Container.Args
	}
	return path.Base(w.Container.Command[0]), slices.Concat(w.Container.Command[1:], w.Container.Args)
}
