package armsim

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

// armPath splits a path in lower case into subscription, group, provider, kind, name, and what is below.
var armPath = regexp.MustCompile(`^/subscriptions/([^/]+)/resourcegroups/([^/]+)/providers/(microsoft\.\w+)/(\w+)(?:/([^/]+)(?:/(\w+)(?:/([^/]+))?)?)?$`)

// failure is an error of ARM.
type failure struct {
	status int
	code   string
}

// Fail returns an Interceptor that gives this error.
func Fail(status int, code string) Interceptor {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { (&failure{status, code}).write(w) }
}

func (f *failure) write(w http.ResponseWriter) {
	if f.status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "5")
	}
	reply(w, f.status, object{"error": object{"code": f.code, "message": "Request " + strconv.FormatInt(time.Now().UnixNano(), 36) + " failed."}})
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func (c *Cloud) serveARM(w http.ResponseWriter, r *http.Request) {
	arm := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body object
		var failed *failure
		c.locked(func() { body, failed = c.read(r) })
		if failed != nil {
			failed.write(w)
		} else {
			reply(w, http.StatusOK, body)
		}
	})
	var intercept Interceptor
	c.locked(func() { intercept = c.intercept })
	if intercept != nil {
		intercept(w, r, arm)
	} else {
		arm(w, r)
	}
}

// take draws on one of the documented quotas, whose refill is given per minute.
func (c *Cloud) take(bucket string, size, perMinute int, code string) *failure {
	if c.buckets[bucket] == nil {
		c.buckets[bucket] = rate.NewLimiter(rate.Limit(perMinute)/60, size)
	}
	if c.buckets[bucket].Allow() {
		return nil
	}
	c.throttled++
	return &failure{http.StatusTooManyRequests, code}
}

func (c *Cloud) read(r *http.Request) (object, *failure) {
	parts := armPath.FindStringSubmatch(strings.ToLower(r.URL.Path))
	switch {
	case !c.tokens[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]:
		return nil, &failure{http.StatusUnauthorized, "InvalidAuthenticationToken"}
	case r.FormValue("api-version") == "":
		return nil, &failure{http.StatusBadRequest, "MissingApiVersionParameter"}
	case parts == nil || r.Method != http.MethodGet:
		return nil, &failure{http.StatusBadRequest, "InvalidResourceType"}
	case parts[1] != Subscription:
		return nil, &failure{http.StatusNotFound, "SubscriptionNotFound"}
	}
	if failed := c.take("reads", 250, 25*60, "SubscriptionRequestsThrottled"); failed != nil {
		return nil, failed
	}
	group, kind, name, below, member := parts[2], parts[4], parts[5], parts[6], parts[7]
	if c.groups[group] == "" {
		return nil, &failure{http.StatusNotFound, "ResourceGroupNotFound"}
	}

	withView := strings.EqualFold(r.FormValue("$expand"), "instanceView")
	if kind == "virtualmachinescalesets" && name != "" {
		return c.readSet(r, c.findSet(group, name), below, member, withView)
	}
	ordinary := func(v *vm) bool { return v.Kind != Uniform }
	switch {
	case kind == "virtualmachines" && name != "":
		return c.readVM(r, withView, "ResourceNotFound")
	case kind == "virtualmachines" && withView:
		return nil, &failure{http.StatusBadRequest, "BadRequest"}
	case kind == "virtualmachinescalesets":
		var sets []object
		for _, set := range c.sets {
			if strings.EqualFold(set.group, group) && set.existsAt(time.Now().Add(-c.options.Lag)) {
				sets = append(sets, set.body())
			}
		}
		return c.page(r, sets), c.take("set lists", 1080, 360, "OperationNotAllowed")
	}
	return c.list(r, kind, groupID(group)+"/", ordinary, false)
}

func (c *Cloud) readSet(r *http.Request, set *scaleSet, below, member string, withView bool) (object, *failure) {
	switch _, notNumber := strconv.Atoi(cmp.Or(member, "0")); {
	case set == nil && below == "":
		return nil, &failure{http.StatusNotFound, "ResourceNotFound"}
	case set == nil:
		return nil, &failure{http.StatusNotFound, "ParentResourceNotFound"}
	case below == "":
		return set.body(), nil
	case notNumber != nil:
		return nil, &failure{http.StatusBadRequest, "InvalidParameter"}
	case member != "":
		return c.readVM(r, withView, "NotFound")
	case set.kind == Flex:
		return nil, &failure{http.StatusBadRequest, "BadRequest"}
	case below != "virtualmachines" && r.FormValue("api-version") != "2018-10-01":
		return nil, &failure{http.StatusBadRequest, "NoRegisteredProviderFound"}
	}
	return c.list(r, below, set.id+"/", func(v *vm) bool { return v.Kind == Uniform }, withView)
}

func (c *Cloud) readVM(r *http.Request, withView bool, absent string) (object, *failure) {
	if failed := c.take(strings.ToLower(r.URL.Path), 36, 12, "OperationNotAllowed"); failed != nil {
		return nil, failed
	}
	if v := c.findVM(r.URL.Path); v != nil {
		return v.body(withView), nil
	}
	return nil, &failure{http.StatusNotFound, absent}
}

// list gives the VMs, NICs or public IPs whose IDs have the prefix, as they were a while ago.
func (c *Cloud) list(r *http.Request, kind, prefix string, fits func(*vm) bool, withView bool) (object, *failure) {
	var items []object
	asOf := time.Now().Add(-c.options.Lag)
	for _, v := range c.vms {
		inSet := v.Kind != Uniform || strings.HasPrefix(v.id, prefix)
		if !fits(v) || !inSet || !v.existsAt(asOf) {
			continue
		}
		nics, publicIPs := v.networkBodies()
		for _, item := range map[string][]object{"virtualmachines": {v.body(withView)}, "networkinterfaces": nics, "publicipaddresses": publicIPs}[kind] {
			if strings.HasPrefix(strings.ToLower(item["id"].(string)), strings.ToLower(prefix)) {
				items = append(items, item)
			}
		}
	}
	if kind == "virtualmachines" {
		return c.page(r, items), c.take("VM lists", 900, 300, "OperationNotAllowed")
	}
	return c.page(r, items), c.take("network", 10000, 2000, "TooManyRequests")
}

// page ends a list that fills its pages with an empty one.
func (c *Cloud) page(r *http.Request, items []object) object {
	query := r.URL.Query()
	skip, _ := strconv.Atoi(query.Get("$skiptoken"))
	end := skip + cmp.Or(c.options.PageSize, 50)
	body := object{"value": append([]object{}, items[min(skip, len(items)):min(end, len(items))]...)}
	if end <= len(items) {
		query.Set("$skiptoken", strconv.Itoa(end))
		body["nextLink"] = c.URL() + r.URL.Path + "?" + query.Encode()
	}
	return body
}
