package armsim

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"
)

func (c *Cloud) read(r *http.Request, t target) (object, *failure) {
	withView := strings.EqualFold(r.FormValue("$expand"), "instanceView")
	switch {
	case t.kind == "virtualmachinescalesets" && t.name != "":
		return c.readSet(r, t, withView)
	case t.kind == "virtualmachines" && t.name != "":
		return c.readVM(t.id, withView, "ResourceNotFound")
	case t.kind == "virtualmachines" && r.FormValue("$filter") != "":
		return c.listFlexSet(r, withView)
	case t.kind == "virtualmachines" && withView:
		return nil, refusal(http.StatusBadRequest, "BadRequest")
	case t.kind == "virtualmachinescalesets":
		sets := c.newPage(r)
		for _, set := range c.sets {
			if strings.EqualFold(set.group, t.group) && set.existsAt(time.Now().Add(-c.options.Lag)) {
				sets.add(func() object { return c.setBody(set) })
			}
		}
		return sets.body(), c.take("set lists", 1080, 360, "OperationNotAllowed")
	case t.name == "":
		return c.list(r, t.kind, t.group, nil, false)
	}
	if body := c.lookUp(t); body != nil {
		return body, c.takeNetworkRead()
	}
	if t.below != "" && c.findNetwork(t.topID()) != nil {
		return nil, refusal(http.StatusNotFound, "NotFound")
	}
	return nil, refusal(http.StatusNotFound, "ResourceNotFound")
}

func (c *Cloud) takeNetworkRead() *failure { return c.take("network", 10000, 2000, "TooManyRequests") }

// lookUp gives the body of any one resource, or nil.
func (c *Cloud) lookUp(t target) object {
	if v := c.findVM(t.id); v != nil {
		return c.vmBody(v, false)
	}
	if set := c.findSet(t.group, t.name); set != nil && strings.EqualFold(set.id, t.id) {
		return c.setBody(set)
	}
	if v, i := c.findNIC(t.id); v != nil {
		return c.nicBody(v, i)
	}
	if v, at := c.findOwnPublicIP(t.id); v != nil {
		return v.publicIPBody(at)
	}
	stored := c.findNetwork(t.topID())
	if stored == nil {
		return nil
	}
	body := c.networkBody(stored)
	if t.below == "" {
		return body
	}
	for _, collection := range stored.kind.collections {
		if strings.EqualFold(collection, t.below) {
			return named(children(body, collection), t.member)
		}
	}
	return nil
}

func (c *Cloud) readSet(r *http.Request, t target, withView bool) (object, *failure) {
	set := c.findSet(t.group, t.name)
	switch _, notNumber := strconv.Atoi(cmp.Or(t.member, "0")); {
	case set == nil && t.below == "":
		return nil, refusal(http.StatusNotFound, "ResourceNotFound")
	case set == nil:
		return nil, refusal(http.StatusNotFound, "ParentResourceNotFound")
	case t.below == "":
		return c.setBody(set), nil
	case notNumber != nil:
		return nil, refusal(http.StatusBadRequest, "InvalidParameter")
	case t.member != "":
		return c.readVM(t.id, withView, "NotFound")
	case set.kind == Flex:
		return nil, refusal(http.StatusBadRequest, "BadRequest")
	case t.below != "virtualmachines" && r.FormValue("api-version") != "2018-10-01":
		return nil, refusal(http.StatusBadRequest, "NoRegisteredProviderFound")
	}
	return c.list(r, t.below, t.group, set, withView)
}

func (c *Cloud) readVM(id string, withView bool, absent string) (object, *failure) {
	if failed := c.take(strings.ToLower(id), 36, 12, "OperationNotAllowed"); failed != nil {
		return nil, failed
	}
	if v := c.findVM(id); v != nil {
		return c.vmBody(v, withView), nil
	}
	return nil, refusal(http.StatusNotFound, absent)
}

// list returns what a Uniform set holds, or a group if the set is nil. It shows VMs and their parts
// as they were Options.Lag ago.
func (c *Cloud) list(r *http.Request, kind, group string, set *scaleSet, withView bool) (object, *failure) {
	items, asOf := c.newPage(r), time.Now().Add(-c.options.Lag)
	for _, v := range c.vms {
		switch {
		case (v.Kind == Uniform) != (set != nil), set != nil && v.set.id != set.id, !v.existsAt(asOf):
		case kind != "virtualmachines":
			c.listParts(items, v, kind, group)
		case strings.EqualFold(v.Group, group):
			items.add(func() object { return c.vmBody(v, withView) })
		}
	}
	if kind == "virtualmachines" {
		return items.body(), c.take("VM lists", 900, 300, "OperationNotAllowed")
	}
	if set == nil {
		for _, stored := range c.stored(group, kind) {
			items.add(func() object { return c.networkBody(stored) })
		}
	}
	return items.body(), c.takeNetworkRead()
}

// listFlexSet serves the one filter that a group's list of VMs takes, and without which that has no power states.
func (c *Cloud) listFlexSet(r *http.Request, withView bool) (object, *failure) {
	quoted, isKnown := strings.CutPrefix(r.FormValue("$filter"), "'virtualMachineScaleSet/id' eq ")
	if !isKnown {
		return nil, refusal(http.StatusBadRequest, "BadRequest")
	}
	items, asOf := c.newPage(r), time.Now().Add(-c.options.Lag)
	for _, v := range c.vms {
		if v.Kind == Flex && strings.EqualFold(v.set.id, strings.Trim(quoted, "'")) && v.existsAt(asOf) {
			items.add(func() object { return c.vmBody(v, withView) })
		}
	}
	return items.body(), c.take("VM lists", 900, 300, "OperationNotAllowed")
}

func (c *Cloud) listParts(items *page, v *vm, kind, group string) {
	for i, nic := range v.NICs {
		if v.Kind != Uniform && !strings.EqualFold(cmp.Or(nic.Group, v.Group), group) {
			continue
		}
		if kind == "networkinterfaces" {
			items.add(func() object { return c.nicBody(v, i) })
		}
		for j, ip := range nic.IPs {
			if kind == "publicipaddresses" && ip.Public != "" {
				items.add(func() object { return v.publicIPBody(slot{i, j}) })
			}
		}
	}
}

// page counts all items of a list, and builds only those that were asked for.
type page struct {
	start, end, count int
	items             []object
	nextLink          string
}

func (c *Cloud) newPage(r *http.Request) *page {
	query := r.URL.Query()
	start, _ := strconv.Atoi(query.Get("$skiptoken"))
	end := start + cmp.Or(c.options.PageSize, 50)
	query.Set("$skiptoken", strconv.Itoa(end))
	return &page{start: start, end: end, items: []object{}, nextLink: c.URL() + r.URL.Path + "?" + query.Encode()}
}

func (p *page) add(build func() object) {
	if p.start <= p.count && p.count < p.end {
		p.items = append(p.items, build())
	}
	p.count++
}

// body returns the page. If the last page is full, an empty one follows it.
func (p *page) body() object {
	body := object{"value": p.items}
	if p.end <= p.count {
		body["nextLink"] = p.nextLink
	}
	return body
}
