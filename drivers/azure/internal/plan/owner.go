package plan

import (
	"fmt"
	"maps"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ownerTagPrefix is a stored format. With the cluster's name it makes a tag, whose value is the UID of that
// cluster's kube-system namespace. Clusters with different names may share a load balancer, so each has its own tag.
const ownerTagPrefix = "hyperccm-cluster-uid-"

func (w *World) ownerTag() string { return ownerTagPrefix + strings.ToLower(w.Cluster) }

func (w *World) markOf(tags map[string]string) string { return tagValue(tags, w.ownerTag()) }

// marked returns the tags with this cluster's mark, if that is known.
func (w *World) marked(tags map[string]string) map[string]string {
	if w.Owner.UID == "" {
		return tags
	}
	marked := map[string]string{}
	maps.Copy(marked, tags)
	marked[tagKey(tags, w.ownerTag())] = w.Owner.UID
	return marked
}

// CheckOwner fails if a side's load balancer belongs to another cluster with our name. A load balancer
// without a mark counts as the other side's owner's, so that the first cluster can still make its second.
func (w *World) CheckOwner(side Side) error {
	if w.markOf(w.Balancers[side].Tags) == "" {
		side = Public + Internal - side
	}
	mark := w.markOf(w.Balancers[side].Tags)
	if !w.Owner.IsForeign(mark) {
		return nil
	}
	return fmt.Errorf("the load balancer %q belongs to another cluster named %q, whose kube-system has the UID %.40q; "+
		"give this one its own --cluster-name, "+
		"or add that UID to loadBalancer.formerClusterUIDs if it replaces that cluster",
		Ref{ID: w.BalancerID(side)}.name(), w.Cluster, mark)
}

// FormerServices finds what a cluster that this one replaces has left on the load balancers, and returns
// it as Services that are leaving. That frees their ports and addresses. all holds this cluster's Services.
func (w *World) FormerServices(all []*Service) (former []*Service) {
	for side, lb := range w.Balancers {
		if mark := w.markOf(lb.Tags); w.Owner.UID == "" || mark == w.Owner.UID || !w.Owner.Has(mark) {
			continue
		}
		for _, rule := range lb.Properties.Rules {
			pool, prefix := rule.Properties.Pool, anyPrefix.FindString(rule.Name)
			usesOurPool := pool.Is(w.PoolID(Side(side), false)) || pool.Is(w.PoolID(Side(side), true))
			if !usesOurPool || prefix == "" || ownerOf(all, rule.Name) != nil || ownerOf(former, rule.Name) != nil {
				continue
			}
			s := ReadLeaving(&v1.Service{}, w.Config)
			s.UID, s.prefix = types.UID(prefix), prefix
			s.isFormer = true
			former = append(former, s)
		}
	}
	return former
}
