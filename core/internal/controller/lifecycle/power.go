package lifecycle

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/metrics"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// powerTimeout allows for a QEMU that ends only when it is killed.
const powerTimeout = 90 * time.Second

func beginsFence(mark nodeplan.Mark) bool { return mark.BeginsFence }

// takeTurn reports whether the Node may begin its fence. No other Node's plan then says that it may.
func (c *Controller) takeTurn(node *v1.Node) bool {
	c.beginning.Lock()
	defer c.beginning.Unlock()
	if decision, _ := c.store.Plan(node); !slices.ContainsFunc(decision.Marks, beginsFence) {
		return false
	}
	c.store.NoteFailover(func(f *snapshot.Failovers) {
		f.LastFenced, f.LastFencedAt = node.Name, time.Now()
	})
	return true
}

// callPower powers a Node's VM off or on, if its plan says so.
func (c *Controller) callPower(ctx context.Context, name string) error {
	return c.whenConfirmed(ctx, name, func(plan *nodeplan.Decision) bool { return plan.Power != nil }, c.setPower)
}

// setPower leaves a failure to the plan, which shows it on the Node and says when to try again.
func (c *Controller) setPower(ctx context.Context, node *v1.Node, plan nodeplan.Decision) error {
	ctx, cancel := context.WithTimeout(ctx, powerTimeout)
	defer cancel()
	fencer, power := plan.Backend.Driver.(core.Fencer), plan.Power
	call := fencer.PowerOff
	if power.On {
		call = fencer.PowerOn
	}
	err := call(ctx, power.VM)

	word, result := nodeplan.OnOrOff(power.On), "ok"
	log := klog.FromContext(ctx).WithValues("node", node.Name, "vm", power.VM.Ref.String(), "power", word)
	if err != nil {
		result = "error"
		log.Error(err, "Cannot power the VM")
	} else {
		log.Info("Powered the VM")
	}
	metrics.PowerCalls.WithLabelValues(plan.BackendName(), word, result).Inc()
	c.store.NoteFailover(func(f *snapshot.Failovers) {
		f.PowerCalls[node.Name] = snapshot.PowerCall{On: power.On, Ended: time.Now(), Err: err}
	}, node.Name)
	return nil
}
