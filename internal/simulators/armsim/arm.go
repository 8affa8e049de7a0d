package armsim

import (
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/time/rate"
)

var (
	subscriptionPath = regexp.MustCompile(`(?i)^/subscriptions/([^/]+)(/.*)$`)
	resourcePath     = regexp.MustCompile(`(?i)^/subscriptions/` + Subscription + `/resourcegroups/([^/]+)` +
		`/providers/(microsoft\.\w+)/(\w+)(?:/([^/]+)(?:/(\w+)(?:/([^/]+))?)?)?$`)
	permissionsPath = regexp.MustCompile(`^/resourcegroups/([^/]+)(?:/.*)?` +
		`/providers/microsoft\.authorization/permissions$`)
	operationPath = regexp.MustCompile(`^/providers/microsoft\.\w+/locations/\w+` +
		`/(operations|operationresults)/([^/]+)$`)
)

// target is what a path names. Its group, kind and below are in lower case.
type target struct{ id, group, provider, kind, name, below, member string }

func (c *Cloud) locate(id string) (target, *failure) {
	parts := resourcePath.FindStringSubmatch(id)
	if parts == nil {
		return target{id: id}, refusal(http.StatusBadRequest, "InvalidResourceType")
	}
	t := target{
		id: id, group: strings.ToLower(parts[1]), provider: parts[2],
		kind: strings.ToLower(parts[3]), name: parts[4],
		below: strings.ToLower(parts[5]), member: parts[6],
	}
	if c.groups[t.group] == "" {
		return t, refusal(http.StatusNotFound, "ResourceGroupNotFound")
	}
	return t, nil
}

// topID is the ID of the resource itself, or of a child's parent.
func (t target) topID() string {
	return groupID(t.group) + "/providers/" + t.provider + "/" + t.kind + "/" + t.name
}

// answer is a success, which may have no body.
type answer struct {
	status int
	body   object
	header http.Header
}

func (a answer) write(w http.ResponseWriter) {
	for key, values := range a.header {
		w.Header().Set(key, values[0])
	}
	if etag := text(a.body, "etag"); etag != "" {
		w.Header().Set("ETag", etag)
	}
	if a.body == nil {
		w.WriteHeader(a.status)
	} else {
		reply(w, a.status, a.body)
	}
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func isWrite(r *http.Request) bool {
	return r.Method == http.MethodPut || r.Method == http.MethodDelete
}

func (c *Cloud) serveARM(w http.ResponseWriter, r *http.Request) {
	var reached atomic.Bool
	arm := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reached.Store(true)
		var result answer
		var failed *failure
		if isWrite(r) {
			result, failed = c.serveWrite(r)
		} else {
			c.locked(func() { result, failed = c.serveRead(r) })
		}
		if failed != nil {
			failed.write(w)
		} else {
			result.write(w)
		}
	})
	var intercept Interceptor
	c.locked(func() { intercept = c.intercept })
	if intercept == nil {
		arm(w, r)
		return
	}
	defer func() {
		if isWrite(r) && !reached.Load() {
			c.recordIntercepted(r)
		}
	}()
	intercept(w, r, arm)
}

// The API versions that hyperccm, its SDKs and cloud-provider-azure send, and that tests set.
var (
	stackVersions = []string{"2017-12-01", "2018-10-01", "2018-11-01", "2019-07-01"}
	newerVersions = []string{
		"2020-06-01", "2021-04-01", "2022-04-01", "2025-03-01", "2025-04-01", "2025-05-01",
		"2026-01-01", "2026-04-01",
	}
)

func (c *Cloud) serves(version string) bool {
	return slices.Contains(stackVersions, version) || !c.options.Stack && slices.Contains(newerVersions, version)
}

// admit checks the token, the API version, the subscription and the quota, as ARM does before it
// looks at the resource.
func (c *Cloud) admit(r *http.Request) *failure {
	parts := subscriptionPath.FindStringSubmatch(r.URL.Path)
	switch {
	case !c.tokens[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]:
		return refusal(http.StatusUnauthorized, "InvalidAuthenticationToken")
	case r.URL.Query().Get("api-version") == "":
		return refusal(http.StatusBadRequest, "MissingApiVersionParameter")
	case !c.serves(r.URL.Query().Get("api-version")):
		return refusal(http.StatusBadRequest, "NoRegisteredProviderFound")
	case parts == nil || r.Method != http.MethodGet && !isWrite(r):
		return refusal(http.StatusBadRequest, "InvalidResourceType")
	case !strings.EqualFold(parts[1], Subscription):
		return refusal(http.StatusNotFound, "SubscriptionNotFound")
	case isWrite(r):
		return c.take(r.Method, 200, 10*60, "SubscriptionRequestsThrottled")
	}
	return c.take("reads", 250, 25*60, "SubscriptionRequestsThrottled")
}

// take draws on one of the documented quotas, whose refill is given per minute.
func (c *Cloud) take(bucket string, size, perMinute int, code string) *failure {
	if c.buckets[bucket] == nil {
		c.buckets[bucket] = rate.NewLimiter(rate.Limit(perMinute)/60, size)
	}
	if c.buckets[bucket].AllowN(c.now(), 1) {
		return nil
	}
	c.throttled++
	return refusal(http.StatusTooManyRequests, code)
}

func (c *Cloud) serveRead(r *http.Request) (answer, *failure) {
	if failed := c.admit(r); failed != nil {
		return answer{}, failed
	}
	rest := strings.TrimPrefix(strings.ToLower(r.URL.Path), "/subscriptions/"+Subscription)
	if parts := operationPath.FindStringSubmatch(rest); parts != nil {
		return c.readOperation(r, parts[1], parts[2])
	}
	if parts := permissionsPath.FindStringSubmatch(rest); parts != nil {
		return c.readPermissions(parts[1])
	}
	if rest == "/providers/microsoft.compute" && !c.options.Stack {
		return answer{status: http.StatusOK, body: c.providerBody()}, nil
	}
	// The NIC of a Uniform instance lies deeper than any other resource.
	if v, i := c.findNIC(r.URL.Path); v != nil && v.Kind == Uniform {
		return answer{status: http.StatusOK, body: c.nicBody(v, i)}, c.takeNetworkRead()
	}
	t, failed := c.locate(r.URL.Path)
	if failed == nil {
		failed = c.authorize(t, "read")
	}
	if failed != nil {
		return answer{}, failed
	}
	body, failed := c.read(r, t)
	return answer{status: http.StatusOK, body: body}, failed
}
