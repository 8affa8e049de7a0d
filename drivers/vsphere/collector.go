package vsphere

import (
	"context"
	"errors"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

// pageSize bounds how many whole objects are in memory at once.
const pageSize = 500

// retrieve reads the objects that a filter selects, page by page.
func (s *session) retrieve(ctx context.Context, filter types.PropertyFilterSpec, take func(types.ObjectContent)) error {
	collector := s.ServiceContent.PropertyCollector
	first, err := methods.RetrievePropertiesEx(ctx, s, &types.RetrievePropertiesEx{
		This: collector, SpecSet: []types.PropertyFilterSpec{filter},
		Options: types.RetrieveOptions{MaxObjects: pageSize},
	})
	if err != nil || first.Returnval == nil {
		return err
	}
	var pager limit.Pager
	for page, count := *first.Returnval, 0; ; {
		for _, content := range page.Objects {
			// A read with a session that has ended succeeds, and has the fault in place of each property.
			if err := faultOf(content.MissingSet); errors.Is(err, errSessionEnded) {
				return err
			}
			take(content)
		}
		count += len(page.Objects)
		if err := pager.Check(page.Token, count); err != nil || page.Token == "" {
			return err
		}
		next, err := methods.ContinueRetrievePropertiesEx(ctx, s,
			&types.ContinueRetrievePropertiesEx{This: collector, Token: page.Token})
		if err != nil {
			return err
		}
		page = next.Returnval
	}
}

// faultOf says why an object lacks some of its properties, or returns nil.
func faultOf(missing []types.MissingProperty) error {
	for _, property := range missing {
		if property.Fault.Fault != nil {
			return explainFault(property.Fault.Fault)
		}
	}
	return nil
}

func (inv inventory) take(content types.ObjectContent) {
	o := inv.at(content.Obj)
	for _, property := range content.PropSet {
		o.set(property.Name, property.Val)
	}
}

// follow is a step from an object to those that one of its properties names. From there, it takes the named steps.
func follow(kind, path string, then ...string) *types.TraversalSpec {
	step := &types.TraversalSpec{SelectionSpec: types.SelectionSpec{Name: path}, Type: kind, Path: path}
	for _, name := range then {
		step.SelectSet = append(step.SelectSet, &types.SelectionSpec{Name: name})
	}
	return step
}

// from selects an object and all that the steps lead to.
func from(start reference, steps ...types.BaseSelectionSpec) []types.ObjectSpec {
	return []types.ObjectSpec{{Obj: start, SelectSet: steps}}
}

// property reads one property of one object.
func (s *session) property(ctx context.Context, of reference, path string) (value types.AnyType, missing error) {
	filter := types.PropertyFilterSpec{
		ObjectSet: from(of), PropSet: []types.PropertySpec{{Type: of.Type, PathSet: []string{path}}},
	}
	err := s.retrieve(ctx, filter, func(content types.ObjectContent) {
		missing = faultOf(content.MissingSet)
		for _, property := range content.PropSet {
			value = property.Val
		}
	})
	return value, errors.Join(err, missing)
}

// view returns a ContainerView of all that we read within a container. The session keeps it.
func (s *session) view(ctx context.Context, container reference, kinds []string) (reference, error) {
	if view, found := s.views.Load(container); found {
		return view.(reference), nil
	}
	answer, err := methods.CreateContainerView(ctx, s, &types.CreateContainerView{
		This: *s.ServiceContent.ViewManager, Container: container, Type: kinds, Recursive: true,
	})
	if err != nil {
		return reference{}, err
	}
	s.views.Store(container, answer.Returnval)
	return answer.Returnval, nil
}
