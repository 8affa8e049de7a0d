package armsim

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

// operation is a write in progress. A PUT is stored when it starts, and a DELETE takes effect when it ends.
type operation struct {
	lock, state string
	ends        time.Time
	// ending is nil for one that succeeds.
	ending *ending
}

// ending is how an operation that was accepted goes wrong.
type ending struct{ about, status, code, detail string }

// FailNext has the next accepted PUT whose ID holds the text fail in the end, with this code. What it
// wrote stays in the resource, which is Failed until another write succeeds.
func (c *Cloud) FailNext(text, code string) {
	c.locked(func() { c.endings = append(c.endings, ending{about: text, status: "Failed", code: code}) })
}

// CancelNext has the next such PUT superseded by another. As on ARM, only the details say so.
func (c *Cloud) CancelNext(text string) {
	c.locked(func() {
		c.endings = append(c.endings, ending{
			about: text, status: "Canceled", code: "Canceled", detail: "CanceledAndSupersededDueToAnotherOperation",
		})
	})
}

// MarkFailed leaves a network resource as a failed operation of another owner would.
func (c *Cloud) MarkFailed(id string) {
	c.locked(func() {
		c.failed[strings.ToLower(id)] = true
		c.findNetwork(id).touch()
	})
}

// provisioningState is that of a resource which exists.
func (c *Cloud) provisioningState(id string) string {
	if state := c.stateInProgress(id); state != "" {
		return state
	} else if c.failed[strings.ToLower(id)] {
		return "Failed"
	}
	return "Succeeded"
}

func (e *ending) body() object {
	problem := object{"code": e.code, "message": "The operation ended with " + e.code + ".", "details": []object{}}
	if e.detail != "" {
		problem["details"] = []object{{"code": e.detail, "message": "Another operation has taken its place."}}
	}
	return object{"status": e.status, "error": problem}
}

// lock names what a write keeps busy: a pool's load balancer, else the resource itself.
func (t target) lock() string {
	if t.kind == "loadbalancers" {
		return strings.ToLower(t.topID())
	}
	return strings.ToLower(t.id)
}

// stateInProgress is "Updating", "Deleting" or empty.
func (c *Cloud) stateInProgress(id string) string {
	if running := c.busy[strings.ToLower(id)]; running != nil {
		return running.state
	}
	return ""
}

// start begins an operation, and returns the URL at which to poll it.
func (c *Cloud) start(r *http.Request, t target, state string, end *ending) string {
	name := uuid.NewString()
	started := &operation{lock: t.lock(), state: state, ends: c.now().Add(c.options.OperationTime), ending: end}
	c.operations[name], c.busy[started.lock] = started, started
	c.running = append(c.running, started)
	provider := c.URL() + "/subscriptions/" + Subscription + "/providers/" + t.provider
	return provider + "/locations/" + Location + "/operations/" + name + "?" + r.URL.RawQuery
}

func (c *Cloud) startUpdate(r *http.Request, t target) http.Header {
	var end *ending
	isAboutIt := func(e ending) bool { return strings.Contains(strings.ToLower(t.id), strings.ToLower(e.about)) }
	if i := slices.IndexFunc(c.endings, isAboutIt); i >= 0 {
		end = new(c.endings[i])
		c.endings = slices.Delete(c.endings, i, i+1)
	}
	delete(c.failed, t.lock())
	if c.options.OperationTime == 0 && end == nil {
		return nil
	}
	return http.Header{"Azure-AsyncOperation": {c.start(r, t, "Updating", end)}}
}

func (c *Cloud) startDelete(r *http.Request, t target) answer {
	if t.isConnection() {
		return c.disconnect(t)
	}
	stored := c.findNetwork(t.id)
	if stored == nil {
		return answer{status: http.StatusNoContent}
	}
	if c.options.OperationTime == 0 {
		c.drop(stored)
		return answer{status: http.StatusOK}
	}
	stored.touch()
	url := c.start(r, t, "Deleting", nil)
	return answer{status: http.StatusAccepted, header: http.Header{
		"Azure-AsyncOperation": {url}, "Location": {strings.Replace(url, "/operations/", "/operationResults/", 1)},
	}}
}

func (c *Cloud) finishDueOperations() {
	for len(c.running) > 0 && !c.running[0].ends.After(c.now()) {
		c.finish(c.running[0])
		c.running = c.running[1:]
	}
}

// finish ignores an operation that is nil or finished.
func (c *Cloud) finish(running *operation) {
	if running == nil || c.busy[running.lock] != running {
		return
	}
	delete(c.busy, running.lock)
	if running.ending != nil && running.ending.status == "Failed" {
		c.failed[running.lock] = true
	}
	switch stored := c.network[running.lock]; {
	case stored == nil:
	case running.state == "Deleting":
		c.drop(stored)
	default:
		// The ETag in the PUT's answer is of no use afterwards.
		stored.touch()
	}
}

func (c *Cloud) readOperation(r *http.Request, form, name string) (answer, *failure) {
	polled := c.operations[name]
	if polled == nil {
		return answer{}, refusal(http.StatusNotFound, "NotFound")
	}
	if strings.Contains(polled.lock, "/microsoft.compute/") {
		if failed := c.take("polls of "+polled.lock, 45, 15, "OperationNotAllowed"); failed != nil {
			return answer{}, failed
		}
	}
	switch inProgress := c.busy[polled.lock] == polled; {
	case form == "operations" && inProgress:
		return answer{status: http.StatusOK, body: object{"status": "InProgress"}}, nil
	case form == "operations" && polled.ending != nil:
		return answer{status: http.StatusOK, body: polled.ending.body()}, nil
	case form == "operations":
		return answer{status: http.StatusOK, body: object{"status": "Succeeded"}}, nil
	case inProgress:
		return answer{status: http.StatusAccepted, header: http.Header{"Location": {c.URL() + r.URL.RequestURI()}}}, nil
	}
	return answer{status: http.StatusNoContent}, nil
}
