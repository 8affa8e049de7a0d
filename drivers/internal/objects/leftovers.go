package objects

import (
	"fmt"

	"github.com/hyperccm/hyperccm/core"
)

// OwnerLabel marks an object as one cluster's, with the UID of that cluster's kube-system namespace.
// It is stored on the platform, so it must not change.
const OwnerLabel = "hyperccm.io/cluster-uid"

// Leftovers are objects with the labels of a Service, which were made for another of the same name.
// That is an earlier one in this cluster, or one in another cluster that shares the namespace.
type Leftovers struct {
	// Proven objects have this cluster's OwnerLabel. Doubtful ones have only its name, which is not unique.
	Proven, Doubtful []*Object
}

// Add sorts an object into Proven, Doubtful or neither. labelled is the cluster name on the object.
func (l *Leftovers) Add(object *Object, labelled string, cluster core.Cluster) {
	switch {
	case object.GetDeletionTimestamp() != nil:
	case cluster.Owner.Has(object.GetLabels()[OwnerLabel]):
		l.Proven = append(l.Proven, object)
	case labelled == cluster.Name, labelled == core.DefaultClusterName:
		l.Doubtful = append(l.Doubtful, object)
	}
}

// Hint tells the owner of a Service that has no address what may be holding it. It is empty if nothing may.
func (s *Store) Hint(leftovers Leftovers) string {
	if len(leftovers.Doubtful) == 0 {
		return ""
	}
	first := leftovers.Doubtful[0]
	hint := s.Describe(first.GetName()) + " was made for a Service of the same name, and may hold the address."
	if mark := first.GetLabels()[OwnerLabel]; mark != "" {
		return fmt.Sprintf("%s It is marked as the cluster %s's, so it stays. "+
			"If this cluster replaces that one, add that UID to loadBalancer.formerClusterUIDs.", hint, mark)
	}
	return hint + " Nothing proves that it is this cluster's, so it stays; delete it if it is."
}
