package feed

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
)

// position is how far a copy has followed the server's history.
type position struct {
	version string
	// newest is the object that changed last, as a restore is most likely to have undone that change.
	// Its version is empty if the change was a deletion. Its name is empty if there has been no object.
	newest struct{ name, version string }
}

func positionOfList[T metav1.Object](all []T, version string) position {
	at := position{version: version}
	for _, object := range all {
		if at.newest.name == "" || isBefore(at.newest.version, object.GetResourceVersion()) {
			at.newest.name = object.GetName()
			at.newest.version = object.GetResourceVersion()
		}
	}
	return at
}

func (p *position) advance(change watch.EventType, object metav1.Object) {
	p.version = object.GetResourceVersion()
	if change == watch.Bookmark {
		return
	}
	p.newest.name = object.GetName()
	p.newest.version = p.version
	if change == watch.Deleted {
		p.newest.version = ""
	}
}

// continues reports whether a watch can resume at a position, or etcd may have been restored. After a restore,
// the server's version is behind ours or, if it has caught up since, the newest object is not as we saw it.
func (s Source[T]) continues(ctx context.Context, at position) bool {
	options := metav1.ListOptions{Limit: 1}
	if at.newest.name != "" {
		options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, at.newest.name).String()
	}
	found, meta, err := s.page(ctx, options)
	if err != nil || isBefore(meta.ResourceVersion, at.version) {
		return false
	}
	return positionOfList(found, meta.ResourceVersion).newest.version == at.newest.version
}

// isBefore is also true of versions that cannot be compared, so that doubt leads to a new list.
func isBefore(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err != nil || order < 0
}
