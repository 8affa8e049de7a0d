package azure

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"

	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
)

const (
	// machinesPerRound keeps a large change to a pool from holding up the Services.
	machinesPerRound = 4 * writesAtOnce
	// retriesPerRound is how many of the machines that are in another load balancer are looked at again.
	retriesPerRound = 2
)

// poolStatus is the state of the backend pools of the public or the internal load balancer.
type poolStatus struct {
	unfinished bool
	whyEmpty   string
	err        error
}

// fillPools gives each pool that is in use its members.
func (r *round) fillPools(ctx context.Context) (statuses [2]poolStatus) {
	r.noteNodes()
	// The moves are gathered by ID in lower case, so that a machine gets one write for all its pools.
	models, machines := map[string][]plan.Move{}, map[string][]plan.Move{}
	var byNIC []plan.Side
	for _, side := range []plan.Side{plan.Public, plan.Internal} {
		for _, v6 := range []bool{false, true} {
			pool, used := r.Pool(side, v6)
			switch {
			case !used || r.Preconfigured[side] || r.CheckOwner(side) != nil:
			case r.ByIP(pool):
				statuses[side].err = cmp.Or(statuses[side].err, r.fillIPPool(ctx, pool, side, v6))
			default:
				byNIC = append(byNIC, side)
				for set, move := range r.ModelMoves(side, v6) {
					models[set] = append(models[set], move)
				}
				r.addMoves(machines, r.Moves(side, v6, r.nodes))
			}
		}
	}

	groups := sets.New[string]()
	for set := range models {
		groups.Insert(plan.GroupOf(set))
	}
	err := r.moveModels(ctx, sets.List(groups), func(set string) []plan.Move { return models[set] })
	ids, waiting := r.dueMachines(machines)
	failures := r.moveMachines(ctx, ids, machines)
	for _, side := range byNIC {
		statuses[side].unfinished = waiting > 0 && len(failures) < machinesPerRound
		statuses[side].err = cmp.Or(statuses[side].err, err, firstOf(failures))
	}
	for _, side := range []plan.Side{plan.Public, plan.Internal} {
		elsewhere := sets.New[string]()
		for move := range r.elsewhere {
			if move.Pool == r.PoolID(side, false) || move.Pool == r.PoolID(side, true) {
				elsewhere.Insert(strings.ToLower(move.Configuration))
			}
		}
		statuses[side].whyEmpty = cmp.Or(r.WhyEmpty(side, false, elsewhere), r.WhyEmpty(side, true, elsewhere))
	}
	return statuses
}

// dueMachines picks the machines to move in this round, and counts those that must wait for the next.
// The order is random, so that machines which keep failing starve no others.
func (r *round) dueMachines(machines map[string][]plan.Move) (due []string, waiting int) {
	var retries []string
	wanted := sets.New[plan.Move]()
	for id, moves := range machines {
		wanted.Insert(moves...)
		if r.elsewhere.HasAll(moves...) {
			retries = append(retries, id)
		} else {
			due = append(due, id)
		}
	}
	r.elsewhere = r.elsewhere.Intersection(wanted)
	waiting = max(len(due)-machinesPerRound, 0)
	return append(due[waiting:], retries[:min(len(retries), retriesPerRound)]...), waiting
}

// noteNodes remembers each Node's IP configurations, for as long as a pool has them.
func (r *round) noteNodes() {
	inPools := sets.New[string]()
	for _, lb := range r.Balancers {
		for _, pool := range lb.Properties.Pools {
			for _, ref := range pool.Properties.Configurations {
				inPools.Insert(strings.ToLower(ref.ID))
			}
		}
	}
	r.unmarked = r.unmarked.Intersection(inPools)
	maps.DeleteFunc(r.nodes, func(id, _ string) bool { return !inPools.Has(id) })
	for _, member := range r.Members {
		for _, v6 := range []bool{false, true} {
			if id := strings.ToLower(plan.Configuration(member, v6).ID); id != "" {
				r.nodes[id] = member.Name
			}
		}
	}
}

func (r *round) addMoves(machines map[string][]plan.Move, moves []plan.Move) {
	for _, move := range moves {
		holder, set := plan.Holder(move.Configuration)
		if holder != "" && (!move.IfMarked || set == "" && !r.unmarked.Has(strings.ToLower(move.Configuration))) {
			machines[holder] = append(machines[holder], move)
		}
	}
}

func (r *round) fillIPPool(ctx context.Context, listed plan.Pool, side plan.Side, v6 bool) error {
	if sameJSON(listed, r.IPPool(listed, v6)) {
		return nil
	} else if r.Network == "" {
		return plainError("a pool of addresses needs `vnetName`; add it to the cloud-config")
	}
	return edit(ctx, r.rest, r.PoolID(side, v6), func(pool plan.Pool) plan.Pool { return r.IPPool(pool, v6) })
}

// emptyPools takes every NIC and scale set out of the retired pools, as ARM deletes only an empty pool.
func (r *round) emptyPools(ctx context.Context, side plan.Side, retired []string) error {
	lb := r.balancers[side]
	if len(retired) == 0 {
		return nil
	} else if lb.broken != nil {
		return lb.broken
	}
	var leave []plan.Move
	groups := sets.New(strings.ToLower(r.Group))
	for _, pool := range retired {
		leave = append(leave, plan.Move{Pool: pool})
	}
	for _, member := range r.Members {
		groups.Insert(plan.GroupOf(plan.Configuration(member, false).ID))
	}
	// The models come first, or their new instances would fill the pools again.
	err := r.moveModels(ctx, sets.List(groups.Delete("")), func(string) []plan.Move { return leave })
	if err = cmp.Or(err, lb.reload(ctx)); err != nil {
		return err
	}

	machines := map[string][]plan.Move{}
	for _, pool := range lb.Properties.Pools {
		id := lb.id + "/backendAddressPools/" + pool.Name
		for _, ref := range pool.Properties.Configurations {
			if slices.ContainsFunc(retired, plan.Ref{ID: id}.Is) {
				r.addMoves(machines, []plan.Move{{Pool: id, Configuration: ref.ID}})
			}
		}
	}
	failures := r.moveMachines(ctx, slices.Collect(maps.Keys(machines)), machines)
	return cmp.Or(firstOf(failures), lb.reload(ctx))
}

// moveModels applies moves to the model of each scale set in the groups. movesOf takes a set's ID in lower case.
func (r *round) moveModels(ctx context.Context, groups []string, movesOf func(set string) []plan.Move) (failure error) {
	for _, group := range groups {
		found, err := listOf[plan.Resource[plan.ScaleSet]](ctx, r.rest, r.inCompute(group, "virtualMachineScaleSets"))
		failure = cmp.Or(failure, err)
		for _, set := range found {
			withMoves := func(model plan.ScaleSet) plan.ScaleSet {
				if model.State != plan.Deleting {
					model.Model.Network = model.Model.Network.Moved(movesOf(strings.ToLower(set.ID)))
				}
				return model
			}
			if !sameJSON(set.Properties, withMoves(set.Properties)) {
				failure = cmp.Or(failure, edit(ctx, r.rest, set.ID, withMoves))
			}
		}
	}
	return failure
}

// moveMachines writes NICs and Uniform instances, and returns the failures by ID.
func (r *round) moveMachines(ctx context.Context, ids []string, moves map[string][]plan.Move) map[string]error {
	results := make([]moved, len(ids))
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), r.machinesAtOnce, len(ids), func(i int) {
		if isCompute(ids[i]) {
			results[i] = r.moveInstance(ctx, ids[i], moves[ids[i]])
		} else {
			results[i] = r.moveNIC(ctx, ids[i], moves[ids[i]])
		}
	})
	failures := map[string]error{}
	for i, id := range ids {
		if results[i].err != nil {
			failures[id] = results[i].err
			continue
		}
		for _, move := range moves[id] {
			if move.IfMarked && !results[i].isMarked {
				r.unmarked.Insert(strings.ToLower(move.Configuration))
			}
			if r.elsewhere.Delete(move); results[i].refuses(move) {
				r.elsewhere.Insert(move)
			}
		}
	}
	return failures
}

// moved is what was found of a machine while it was moved.
type moved struct {
	isMarked bool
	refuses  func(plan.Move) bool
	err      error
}

func (r *round) moveInstance(ctx context.Context, id string, moves []plan.Move) moved {
	var network plan.NetworkProfile
	err := edit(ctx, r.rest, id, func(instance plan.Instance) plan.Instance {
		if network = instance.Network; instance.State != plan.Deleting {
			instance.Network = network.Moved(moves)
		}
		return instance
	})
	return moved{refuses: network.Refuses, err: err}
}

func (r *round) moveNIC(ctx context.Context, id string, moves []plan.Move) moved {
	nic, err := read[plan.NIC](ctx, r.rest, id)
	result := moved{isMarked: nic.Tags[plan.NodeTag] != "", refuses: nic.Properties.Refuses, err: err}
	if err == nil {
		result.err = nic.update(ctx, func(present plan.Resource[plan.NIC]) (plan.Resource[plan.NIC], bool, error) {
			return plan.MovedNIC(present, moves, r.Members), false, nil
		})
	}
	return result
}

// firstOf returns the failure with the lowest ID, so that the message is the same in each round.
func firstOf(failures map[string]error) error {
	if len(failures) == 0 {
		return nil
	}
	return failures[slices.Min(slices.Collect(maps.Keys(failures)))]
}
