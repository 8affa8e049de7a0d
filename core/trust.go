package core

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// Owner is what a cluster marks its objects on a platform with, as their names may be another cluster's too.
type Owner struct {
	// UID is that of the cluster's kube-system namespace. It is empty if hyperccm may not read that.
	UID string
	// Former holds the UIDs of the clusters whose objects this one takes over.
	Former []string
}

// Has reports whether an object's mark proves it to be this cluster's.
func (o Owner) Has(mark string) bool {
	return mark != "" && (mark == o.UID || slices.Contains(o.Former, mark))
}

// IsForeign reports whether an object's mark proves it to be another cluster's.
func (o Owner) IsForeign(mark string) bool { return mark != "" && o.UID != "" && !o.Has(mark) }

// ShareWithAnnotation on a Service lists the other namespaces whose Services may share its address.
const ShareWithAnnotation = "hyperccm.io/share-with"

// MostSharers is how many namespaces of that list count.
const MostSharers = 100

// SharesWith reports whether a Service lets those of a namespace share its address.
func SharesWith(holder *v1.Service, namespace string) bool {
	listed := strings.SplitN(holder.Annotations[ShareWithAnnotation], ",", MostSharers+1)
	return holder.Namespace == namespace || slices.ContainsFunc(listed[:min(len(listed), MostSharers)], func(name string) bool {
		return strings.TrimSpace(name) == namespace
	})
}
