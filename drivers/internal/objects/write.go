package objects

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/dryrun"
)

// Save creates wanted if present is nil, and otherwise updates it if it differs.
// It does not patch, because Harvester's role does not allow that.
func (s *Store) Save(ctx context.Context, present, wanted *Object) (saved *Object, err error) {
	planned := core.Change{
		Object: s.Describe(wanted.GetName()), Verb: core.Update, Fields: core.ChangedFields(present, wanted),
	}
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
	} else {
		saved, err = s.client.Update(ctx, wanted, metav1.UpdateOptions{})
		if ProvesAbsent(err, s.resource.GroupResource(), wanted.GetName()) {
			return nil, core.ErrOvertaken
		}
	}
	if err == nil {
		s.writes.Wrote(planned.Object, planned.Fields)
	}
	return saved, s.explain(err)
}

// Delete removes objects that still exist. It goes by UID, so a new object of the same name stays.
func (s *Store) Delete(ctx context.Context, objects ...*Object) error {
	for _, object := range objects {
		name := object.GetName()
		planned := core.Change{Object: s.Describe(name), Verb: core.Delete}
		if object.GetDeletionTimestamp() != nil || dryrun.Note(ctx, planned) {
			continue
		}
		sameUID := metav1.NewUIDPreconditions(string(object.GetUID()))
		err := s.client.Delete(ctx, name, metav1.DeleteOptions{Preconditions: sameUID})
		if err != nil && !ProvesAbsent(err, s.resource.GroupResource(), name) {
			return s.explain(err)
		}
		s.writes.Forget(planned.Object)
	}
	return nil
}
