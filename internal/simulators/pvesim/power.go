package pvesim

import (
	"fmt"
	"net/http"
	"time"
)

// task is a stop or a start. Its outcome shows only in its status, and only once it has ended.
type task struct {
	endsAt  time.Time
	outcome string
}

func (c *Cluster) newTask(r request, kind, outcome string) string {
	id := fmt.Sprintf("UPID:%s:%08X:0:0:%s:%s:%s:",
		r.PathValue("node"), len(c.tasks), kind, r.PathValue("vmid"), r.account.ID)
	c.tasks[id] = task{endsAt: time.Now().Add(c.options.Stall), outcome: outcome}
	return id
}

func (c *Cluster) taskStatus(r request) (any, *failure) {
	t, found := c.tasks[r.PathValue("upid")]
	switch {
	case !found:
		return nil, &failure{status: http.StatusBadRequest, reason: "Parameter verification failed."}
	case time.Now().Before(t.endsAt):
		return object{"status": "running"}, nil
	}
	return object{"status": "stopped", "exitstatus": t.outcome}, nil
}

func (v *vm) isManagedByHA() bool { return v.HAState != "" && v.HAState != "ignored" }

// queueForHA has the HA manager carry a request out, which it does only in its next round.
func (c *Cluster) queueForHA(v *vm, request, status, then string) {
	v.edit(func(g *Guest) { g.HAState = request })
	time.AfterFunc(c.options.Lag, func() {
		c.locked(func() {
			if v.HAState == request {
				v.edit(func(g *Guest) { g.Status, g.HAState = status, then })
			}
		})
	})
}

func (c *Cluster) stop(r request) (any, *failure) {
	v, failed := c.vmOf(r)
	overrules := r.PostFormValue("overrule-shutdown") != ""
	switch {
	case failed != nil:
		return nil, failed
	// Version 8 stands for its first releases, which lack the parameter.
	case overrules && (v.isManagedByHA() || c.options.Version < 9):
		return nil, &failure{status: http.StatusBadRequest, reason: "Parameter verification failed."}
	case v.HAState == "error":
		return c.newTask(r, "hastop", "service is in an error state"), nil
	case v.isManagedByHA():
		c.queueForHA(v, "request_stop", "stopped", "stopped")
		return c.newTask(r, "hastop", "OK"), nil
	case v.Lock != "":
		return c.newTask(r, "qmstop", fmt.Sprintf("VM is locked (%s)", v.Lock)), nil
	}
	v.edit(func(g *Guest) { g.Status = "stopped" })
	return c.newTask(r, "qmstop", "OK"), nil
}

func (c *Cluster) start(r request) (any, *failure) {
	v, failed := c.vmOf(r)
	switch {
	case failed != nil:
		return nil, failed
	case v.isManagedByHA():
		c.queueForHA(v, "request_start", "running", "started")
		return c.newTask(r, "hastart", "OK"), nil
	case v.Lock != "":
		return c.newTask(r, "qmstart", fmt.Sprintf("VM is locked (%s)", v.Lock)), nil
	case v.Status != "stopped":
		return c.newTask(r, "qmstart", fmt.Sprintf("VM %d already running", v.VMID)), nil
	}
	v.edit(func(g *Guest) { g.Status = "running" })
	return c.newTask(r, "qmstart", "OK"), nil
}

// Guest returns a guest as it is now, and when it was last started.
func (c *Cluster) Guest(vmid int) (guest Guest, booted time.Time) {
	c.locked(func() { guest, booted = c.vms[vmid].Guest, c.vms[vmid].booted })
	return guest, booted
}
