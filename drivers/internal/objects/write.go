package objects

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/dryrun"
)

// Save creates wanted if present is nil, and otherwise updates it if it differs.
// Harvester's role has no patch.
func (s *Store) Save(ctx context.Context, present, wanted *Object) (saved *Object, err error) {
	planned := core.Change{Object: s.Describe(wanted.GetName()), Verb: core.Update, Fields: core.ChangedFields(present, wanted)}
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
