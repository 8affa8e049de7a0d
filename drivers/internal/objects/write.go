package objects

import (
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/dryrun"
	"github.com/hyperccm/hyperccm/internal/change"
)

// Save creates wanted if present is nil, and otherwise updates it if it differs.
// Harvester's role has no patch.
func (s *Store) Save(ctx context.Context, present, wanted *Object) (saved *Object, err error) {
	planned := core.Change{Object: s.Describe(wanted.GetName()), Verb: core.Update, Fields: change.Fields(present, wanted)}
	if present == nil {
		planned.Verb = core.Create
	}
	switch {
	case len(planned.Fields) == 0:
		return present, nil
	case dryrun.Note(ctx, planned):
		return wanted, nil
	}
	if err := s.writes.Check(planned.Object, planned.Fields); err != nil {
		return nil, err
	}
	if present == nil {
		saved, err = s.client.Create(ctx, wanted, metav1.CreateOptions{})
	} else if saved, err = s.client.Update(ctx, wanted, metav1.UpdateOptions{}); ProvesAbsent(err, s.resource.GroupResource(), wanted.GetName()) {
		return nil, core.ErrOvertaken
	}
	if err == nil {
		s.writes.Wrote(planned.Object, planned.Fields)
	}
	return saved, s.explain(err)
}

// Delete removes those very objects, if they still exist.
func (s *Store) Delete(ctx context.Context, objects ...*Object) error {
	for _, object := range objects {
		name := object.GetName()
		if object.GetDeletionTimestamp() != nil || dryrun.Note(ctx, core.Change{Object: s.Describe(name), Verb: core.Delete}) {
			continue
		}
		err := s.client.Delete(ctx, name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(object.GetUID()))})
		if err != nil && !ProvesAbsent(err, s.resource.GroupResource(), name) {
			return s.explain(err)
		}
		s.writes.Forget(s.Describe(name))
	}
	return nil
}

// Leftovers are objects with the labels of a Service, which were made for another of the same name. That
// is an earlier one in this cluster, unless another cluster in the namespace has the same cluster name.
type Leftovers struct {
	// Proven are this cluster's, and Doubtful may be.
	Proven, Doubtful []*Object
}

// Add takes an object with the cluster name that its label gives. One that is newer than the
// Service cannot be from an earlier one.
func (l *Leftovers) Add(object *Object, labelled, clusterName string, service *v1.Service) {
	switch {
	case object.GetDeletionTimestamp() != nil:
	case labelled == clusterName && labelled != core.DefaultClusterName && !object.GetCreationTimestamp().After(service.CreationTimestamp.Time):
		l.Proven = append(l.Proven, object)
	case labelled == clusterName, labelled == core.DefaultClusterName:
		l.Doubtful = append(l.Doubtful, object)
	}
}

// Hint tells the owner of a Service that has no address what may be holding it. It is empty if nothing may.
func (s *Store) Hint(leftovers Leftovers) string {
	if len(leftovers.Doubtful) == 0 {
		return ""
	}
	var names []string
	for _, object := range leftovers.Doubtful[:min(len(leftovers.Doubtful), 3)] {
		names = append(names, s.Describe(object.GetName()))
	}
	return fmt.Sprintf("%s was made for a Service of the same name, and may hold the address. Its cluster name does not prove that it is "+
		"this cluster's, so it stays; delete it if it is.", strings.Join(names, ", "))
}
