package pvesim

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

// object is a JSON object. The API's fields come and go, and change type.
type object = map[string]any

// failure is an error, whose text goes into the HTTP reason phrase.
type failure struct {
	status int
	reason string
	errors object
	// stall makes the caller wait first.
	stall, noBody bool
}

type request struct {
	*http.Request
	account *Account
	// entry is the host that took the request.
	entry string
}

// route is one endpoint. Its handler runs under the cluster's lock.
type route struct {
	pattern string
	// privilege is needed on the VM of the path or, without one, on "/".
	privilege string
	// daemon says that the call holds a worker of pvedaemon.
	daemon  bool
	handler func(request) (any, *failure)
}

func (c *Cluster) routes() []route {
	const qemu = "GET /nodes/{node}/qemu/{vmid}"
	guestAudit := "VM.Monitor"
	routes := []route{
		{"GET /version", "", false, c.version},
		{"POST /access/ticket", "", true, c.login},
		{"GET /access/permissions", "", false, c.permissions},
		{"GET /cluster/resources", "", false, c.resources},
		{"GET /cluster/nextid", "", false, c.nextID},
		{"GET /cluster/status", "Sys.Audit", true, c.status},
		{"GET /cluster/ha/status/current", "Sys.Audit", false, c.haStatus},
		{"GET /cluster/ha/groups", "Sys.Audit", false, c.groups},
		{qemu + "/config", "VM.Audit", false, c.config},
		{qemu + "/status/current", "VM.Audit", true, c.currentStatus},
		{"POST /nodes/{node}/qemu/{vmid}/status/stop", "VM.PowerMgmt", true, c.stop},
		{"POST /nodes/{node}/qemu/{vmid}/status/start", "VM.PowerMgmt", true, c.start},
		{"GET /nodes/{node}/tasks/{upid}/status", "", true, c.taskStatus},
	}
	if c.options.Version >= 9 {
		guestAudit = "VM.GuestAgent.Audit"
		routes = append(routes, route{"GET /cluster/ha/rules", "Sys.Audit", false, c.rules})
	}
	return append(routes,
		route{qemu + "/agent/get-host-name", guestAudit, true, c.guestHostname},
		route{qemu + "/agent/network-get-interfaces", guestAudit, true, c.guestInterfaces})
}

func (c *Cluster) handler(entry string) http.Handler {
	mux := http.NewServeMux()
	for _, route := range c.routes() {
		mux.HandleFunc(route.pattern, func(w http.ResponseWriter, r *http.Request) {
			data, failed := c.serve(route, request{Request: r, entry: entry})
			c.respond(w, data, failed)
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		reason := fmt.Sprintf("Method '%s %s' not implemented", r.Method, r.URL.Path)
		c.respond(w, nil, &failure{status: http.StatusNotImplemented, reason: reason})
	})
	api := http.StripPrefix("/api2/json", mux)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		down, intercept := !c.hosts[entry].answers(), c.intercept
		c.requests = append(c.requests, r.Method+" "+r.RequestURI)
		c.mu.Unlock()
		switch {
		case down:
			panic(http.ErrAbortHandler)
		case len(r.TransferEncoding) > 0:
			const reason = "chunked transfer encoding not supported"
			c.respond(w, nil, &failure{status: http.StatusNotImplemented, reason: reason})
		case intercept != nil:
			intercept(w, r, api)
		default:
			api.ServeHTTP(w, r)
		}
	})
}

// serve makes the platform's checks in its order: login, ACL, forwarding, handler.
func (c *Cluster) serve(route route, r request) (data any, failed *failure) {
	var target *host
	c.locked(func() { target, failed = c.admit(route, &r) })
	if failed == nil {
		if r.PathValue("node") != "" {
			c.locked(func() { target.inFlight++; target.peak = max(target.peak, target.inFlight) })
			defer c.locked(func() { target.inFlight-- })
			time.Sleep(c.options.Latency)
		}
		if route.daemon {
			target.workers <- struct{}{}
			defer func() { <-target.workers }()
		}
		c.locked(func() { data, failed = route.handler(r) })
	}
	if failed != nil && failed.stall {
		time.Sleep(c.options.Stall)
	}
	return data, failed
}

func (c *Cluster) admit(route route, r *request) (target *host, failed *failure) {
	entry := c.hosts[r.entry]
	if entry.filesystemDown {
		failed = internalError("RPCEnvironment init request failed")
		failed.stall = true
		return nil, failed
	}
	if r.URL.Path != "/access/ticket" {
		r.account, failed = c.authenticate(r.Request)
		if failed != nil {
			return nil, failed
		}
	}
	where, name := "/", r.entry
	if r.PathValue("node") != "" {
		where, name = "/vms/"+r.PathValue("vmid"), r.PathValue("node")
	}
	if route.privilege != "" && !c.may(r.account, where, route.privilege) {
		reason := fmt.Sprintf("Permission check failed (%s, %s)", where, route.privilege)
		return nil, &failure{status: http.StatusForbidden, reason: reason}
	}
	target = c.hosts[name]
	switch {
	case target == nil || target.removed:
		return nil, internalError("hostname lookup '%s' failed", name)
	case !target.answers():
		return nil, &failure{status: 595, reason: "No route to host", stall: true, noBody: true}
	case route.daemon && (entry.daemonDown || target.daemonDown):
		return nil, &failure{status: 595, reason: "Connection refused", noBody: true}
	}
	return target, nil
}

func (c *Cluster) respond(w http.ResponseWriter, data any, failed *failure) {
	const contentType = "application/json;charset=UTF-8"
	if failed == nil {
		w.Header().Set("Content-Type", contentType)
		_ = json.NewEncoder(w).Encode(object{"data": data})
		return
	}

	var body bytes.Buffer
	if envelope := (object{"data": nil}); !failed.noBody {
		if failed.errors != nil {
			envelope["errors"] = failed.errors
		}
		if c.options.Version >= 9 {
			envelope["message"] = failed.reason + "\n"
		}
		_ = json.NewEncoder(&body).Encode(envelope)
	}
	// net/http cannot send a reason phrase of our own. A proxy's writer cannot be
	// taken over, and so loses the phrase as real proxies do.
	connection, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		w.WriteHeader(failed.status)
		_, _ = body.WriteTo(w)
		return
	}
	defer connection.Close()
	_, _ = fmt.Fprintf(connection,
		"HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s",
		failed.status, failed.reason, contentType, body.Len(), &body)
}

// ReverseProxy is an Interceptor that passes everything on but the reason phrase.
func ReverseProxy(w http.ResponseWriter, r *http.Request, cluster http.Handler) {
	cluster.ServeHTTP(struct{ http.ResponseWriter }{w}, r)
}
