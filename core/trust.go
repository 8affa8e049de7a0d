package core

import (
	"fmt"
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

// mostSharers is how many namespaces of that list count.
const mostSharers = 100

// SharesWith reports whether a Service lets those of a namespace share its address.
func SharesWith(holder *v1.Service, namespace string) bool {
	listed := strings.SplitN(holder.Annotations[ShareWithAnnotation], ",", mostSharers+1)
	listed = listed[:min(len(listed), mostSharers)]
	isNamespace := func(name string) bool { return strings.TrimSpace(name) == namespace }
	return holder.Namespace == namespace || slices.ContainsFunc(listed, isNamespace)
}

// StillOpen returns the error of a Service that could not be served, given how the attempt to narrow it ended.
// If that failed too, and for another reason, the error says so.
func StillOpen(why, narrowErr error) error {
	if narrowErr == nil || narrowErr.Error() == why.Error() {
		return why
	}
	return fmt.Errorf("%w; and it may be open to more than it asks for: %w", why, narrowErr)
}
