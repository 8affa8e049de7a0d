package armsim

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
)

// Write is a PUT or DELETE over HTTP.
type Write struct {
	// ID is spelt as ARM spells it, if the resource exists before or after.
	Method, ID           string
	IfMatch, IfNoneMatch string
	Existed              bool
	// Status is 0 and Code "Intercepted" if an Interceptor kept the request from ARM.
	Status int
	Code   string
}

// Writes returns every write so far, refused ones too.
func (c *Cloud) Writes() (writes []Write) {
	c.locked(func() { writes = slices.Clone(c.writes) })
	return writes
}

// AfterWrite has the function called between an accepted write and its answer. It may call the cloud. Nil ends that.
func (c *Cloud) AfterWrite(hook func(Write)) { c.locked(func() { c.afterWrite = hook }) }

// describe starts a write's record, and gives the resource's ETag before it.
func (c *Cloud) describe(r *http.Request) (record Write, etag string) {
	t, _ := c.locate(r.URL.Path)
	current := c.lookUp(t)
	return Write{
		Method: r.Method, ID: cmp.Or(text(current, "id"), t.id), Existed: current != nil,
		IfMatch: r.Header.Get("If-Match"), IfNoneMatch: r.Header.Get("If-None-Match"),
	}, text(current, "etag")
}

func (c *Cloud) recordIntercepted(r *http.Request) {
	c.locked(func() {
		record, _ := c.describe(r)
		record.Code = "Intercepted"
		c.writes = append(c.writes, record)
	})
}

func (c *Cloud) serveWrite(r *http.Request) (result answer, failed *failure) {
	// A body that is cut short fails to parse.
	content, _ := io.ReadAll(r.Body)
	var record Write
	var etag string
	var hook func(Write)
	c.locked(func() {
		record, etag = c.describe(r)
		result, failed = c.write(r, content, record, etag)
		if failed != nil {
			record.Status, record.Code = failed.status, failed.code
		} else {
			record.Status, record.ID = result.status, cmp.Or(text(result.body, "id"), record.ID)
			hook = c.afterWrite
		}
		c.writes = append(c.writes, record)
	})
	if hook != nil {
		hook(record)
	}
	return result, failed
}

func (c *Cloud) write(r *http.Request, content []byte, record Write, etag string) (answer, *failure) {
	t, unknown := c.locate(r.URL.Path)
	if failed := cmp.Or(c.admit(r), unknown); failed != nil {
		return answer{}, failed
	}
	conflict := c.checkConflict(t, record, etag)
	if r.Method == http.MethodDelete {
		if failed := cmp.Or(c.authorize(t, "delete"), conflict, c.checkDelete(t)); failed != nil {
			return answer{}, failed
		}
		return c.startDelete(r, t), nil
	}
	body, malformed := parse(content)
	if failed := cmp.Or(c.authorize(t, "write"), malformed, c.authorizeLinks(t, body), conflict); failed != nil {
		return answer{}, failed
	}
	if t.kind == "virtualmachinescalesets" {
		if failed := c.take("updates of "+t.lock(), 12, 4, "OperationNotAllowed"); failed != nil {
			return answer{}, failed
		}
	}
	if failed := c.put(t, body); failed != nil {
		return answer{}, failed
	}
	result := answer{status: http.StatusCreated, header: c.startUpdate(r, t)}
	result.body = c.lookUp(t)
	if record.Existed {
		result.status = http.StatusOK
	}
	return result, nil
}

func parse(content []byte) (body object, failed *failure) {
	if json.Unmarshal(content, &body) != nil || body == nil {
		return nil, invalid("InvalidRequestContent", "The request content is not a JSON object.")
	}
	return body, nil
}

func (c *Cloud) checkConflict(t target, w Write, etag string) *failure {
	matches := func(header string) bool { return w.Existed && (header == "*" || header == etag) }
	switch {
	case c.busy[t.lock()] != nil:
		return refusal(http.StatusTooManyRequests, anotherOperation)
	case w.IfMatch != "" && !matches(w.IfMatch), w.IfNoneMatch != "" && matches(w.IfNoneMatch):
		return refusal(http.StatusPreconditionFailed, "PreconditionFailed")
	}
	return nil
}

// put checks a body and stores it. A refusal changes nothing.
func (c *Cloud) put(t target, body object) *failure {
	kind := networkKindOf(t.kind)
	if t.kind == "loadbalancers" && t.below == "backendaddresspools" && t.member != "" {
		return c.putChild(t, pools, clone(body))
	} else if t.kind == "virtualnetworks" && t.below == "subnets" && t.member != "" {
		return c.putChild(t, "subnets", clone(body))
	}
	location := strings.ToLower(strings.ReplaceAll(text(body, "location"), " ", ""))
	body["location"] = location
	switch {
	case t.name == "":
		return refusal(http.StatusBadRequest, "InvalidResourceType")
	case location == "":
		return invalid("LocationRequired", "The location property is required for %s.", t.id)
	case location != Location:
		return invalid("LocationNotAvailableForResourceType", "The location %s is not available for %s.",
			location, t.id)
	case t.kind == "virtualmachinescalesets" && t.below == "":
		return c.putSet(t, body)
	case t.kind == "virtualmachinescalesets" && t.below == "virtualmachines":
		return c.putInstance(t, body)
	case t.kind == "networkinterfaces" && t.below == "":
		return c.putNIC(t, clone(body))
	case kind != nil && t.below == "":
		return c.putNetwork(kind, t, clone(body))
	}
	return notSimulated("write this kind of resource", t.id)
}

func (c *Cloud) checkDelete(t target) *failure {
	kind, stored := networkKindOf(t.kind), c.findNetwork(t.id)
	switch v, at := c.findOwnPublicIP(t.id); {
	case t.isConnection():
	case kind == nil || t.name == "" || t.below != "":
		return notSimulated("delete this kind of resource", t.id)
	case v != nil:
		return publicIPCannotBeDeleted(t.id, v.configurationID(at))
	case stored != nil && kind.checkUnused != nil:
		return kind.checkUnused(c, stored)
	}
	return nil
}
