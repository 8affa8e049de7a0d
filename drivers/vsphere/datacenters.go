package vsphere

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
)

// survey says how to read the configured datacenters, as they stand in one session.
type survey struct {
	// inventory starts with the datacenters and the folders above them.
	inventory inventory
	filter    types.PropertyFilterSpec
	// partial is a core.PartialError if some of the datacenters are missing.
	partial error
}

func (v *vCenter) survey(ctx context.Context, s *session) (survey, error) {
	found := survey{inventory: inventory{}}
	found.filter.PropSet = s.properties(v.tags.givesZones())
	containers, err := v.containers(ctx, s, found.inventory)
	if len(containers) == 0 {
		return found, err
	} else if err != nil {
		found.partial = core.PartialError{Cause: err}
	}
	kinds := []string{vmKind, hostKind}
	if v.tags.givesZones() {
		kinds = append(kinds, folderKind, datacenterKind, "ComputeResource", "ResourcePool")
	}
	for _, container := range containers {
		view, err := s.view(ctx, container, kinds)
		if err != nil {
			return found, err
		}
		contents := from(view, follow("ContainerView", "view"))[0]
		contents.Skip = new(true)
		found.filter.ObjectSet = append(found.filter.ObjectSet, contents)
	}
	return found, nil
}

// containers returns the datacenters that the cloud-config names, or else the root folder.
// The error says why it has fewer.
func (v *vCenter) containers(ctx context.Context, s *session, inv inventory) ([]reference, error) {
	root := s.ServiceContent.RootFolder
	err := s.retrieve(ctx, types.PropertyFilterSpec{
		ObjectSet: from(root, follow(folderKind, "childEntity", "childEntity")),
		PropSet:   []types.PropertySpec{{Type: entityKind, PathSet: placePaths}},
	}, inv.take)
	if err != nil {
		return nil, err
	}
	var chosen []reference
	var visible []string
	missing := sets.New(v.datacenters...)
	for ref, o := range inv {
		if ref.Type != datacenterKind {
			continue
		}
		path := inv.path(ref)
		names := []string{o.name, path, strings.TrimPrefix(path, "/"), ref.String()}
		if slices.ContainsFunc(names, func(name string) bool { return slices.Contains(v.datacenters, name) }) {
			chosen = append(chosen, ref)
		}
		missing.Delete(names...)
		visible = append(visible, path)
	}
	slices.Sort(visible)
	switch {
	case len(visible) == 0:
		return nil, fmt.Errorf("%w: the user sees no datacenter; grant it the Read-only role on one, "+
			"and let that propagate", core.ErrDenied)
	case len(v.datacenters) == 0:
		return []reference{root}, nil
	case len(missing) > 0:
		return chosen, fmt.Errorf("the user sees no datacenter %q, but only %.80q; correct `datacenters`, "+
			"or grant it the Read-only role there", sets.List(missing)[0], visible[:min(len(visible), 10)])
	}
	return chosen, nil
}

// path is the inventory path of an object, such as /europe/dc-west. The root folder has no name in it.
func (inv inventory) path(ref reference) (path string) {
	for _, step := range inv.lineage(ref) {
		if o := inv[step]; o != nil && o.parent.Value != "" {
			path = "/" + o.name + path
		}
	}
	return path
}
