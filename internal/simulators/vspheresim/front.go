package vspheresim

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"regexp"
	"slices"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/soap"
)

// Fault answers a request in place of vCenter. It may pass the request on to next.
type Fault = func(w http.ResponseWriter, r *http.Request, next http.Handler)

const restSessionHeader = "vmware-api-session-id"

var (
	soapCall     = regexp.MustCompile(`<Body><(\w+)[^>]*><_this[^>]*>([^<]*)<`)
	watchVersion = regexp.MustCompile(`<returnval><version>[^<]*</version>`)
	newFilter    = regexp.MustCompile(`<returnval type="PropertyFilter">([^<]*)<`)
	privilege    = regexp.MustCompile(`<privId>([^<]*)</privId><isGranted>true`)
	// Tests break off connections and handshakes on purpose.
	quiet = log.New(io.Discard, "", 0)
)

// traffic is the state of the server in front of the simulator. VCenter.mu guards it.
type traffic struct {
	fault Fault
	// underWay holds a function that breaks off each request which is being answered.
	underWay map[*http.Request]context.CancelFunc
	calls    map[string]int
	// sessions holds the IDs of those that are alive, and ended is closed when they are ended.
	sessions map[string]bool
	ended    chan struct{}
	// versions holds the last that each PropertyCollector has given out.
	versions map[string]string
}

func newTraffic() traffic {
	return traffic{
		calls: map[string]int{}, sessions: map[string]bool{}, ended: make(chan struct{}), versions: map[string]string{},
		underWay: map[*http.Request]context.CancelFunc{},
	}
}

// Address is where vCenter listens.
func (v *VCenter) Address() netip.AddrPort {
	return netip.MustParseAddrPort(v.front.Listener.Addr().String())
}

// Certificate is the one that vCenter shows. It has signed itself.
func (v *VCenter) Certificate() *x509.Certificate { return v.front.Certificate() }

// Thumbprint is the SHA-256 one of that.
func (v *VCenter) Thumbprint() string { return soap.ThumbprintSHA256(v.Certificate()) }

// Calls counts the requests so far for a SOAP method, or all of them for "".
func (v *VCenter) Calls(method string) int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.calls[method]
}

// Sessions counts those of User that are alive, of both APIs.
func (v *VCenter) Sessions() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.sessions)
}

// EndSessions ends them, as an administrator or a time limit does.
func (v *VCenter) EndSessions() {
	v.mu.Lock()
	defer v.mu.Unlock()
	clear(v.sessions)
	close(v.ended)
	v.ended = make(chan struct{})
}

// Break has the fault answer every request, and breaks off the waits that are under way. A nil fault ends that.
func (v *VCenter) Break(fault Fault) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.fault = fault; fault != nil {
		for _, breakOff := range v.underWay {
			breakOff()
		}
	}
}

// Restart loses every session, and answers as vCenter's proxy does until the function is called.
func (v *VCenter) Restart() (finish func()) {
	v.Break(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		http.Error(w, "no healthy upstream", http.StatusServiceUnavailable)
	})
	v.EndSessions()
	return func() { v.Break(nil) }
}

// ServeHTTP is vCenter as the program under test sees it.
func (v *VCenter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	method, this := r.Method+" "+r.URL.Path, ""
	if call := soapCall.FindSubmatch(body); call != nil {
		method, this = string(call[1]), string(call[2])
	}
	ctx, breakOff := context.WithCancel(r.Context())
	defer breakOff()
	r = r.WithContext(ctx)
	v.mu.Lock()
	v.underWay[r] = breakOff
	defer v.finish(r)
	v.calls[""]++
	v.calls[method]++
	fault := v.fault
	v.mu.Unlock()
	next := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if answer := v.relay(r, body, method); answer != nil {
			maps.Copy(w.Header(), answer.Header())
			w.WriteHeader(answer.Code)
			_, _ = w.Write(v.note(r, answer, method, this)) //nolint:gosec // No browser reads this.
		}
	})
	if fault != nil {
		fault(w, r, next)
	} else {
		next(w, r)
	}
	if ctx.Err() != nil {
		panic(http.ErrAbortHandler)
	}
}

func (v *VCenter) finish(r *http.Request) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.underWay, r)
}

// relay returns the simulator's answer, or nil if the client has gone. The simulator
// knows of no ended session, so such a request reaches it with none.
func (v *VCenter) relay(r *http.Request, body []byte, method string) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	inner := r.Clone(r.Context())
	inner.Body = io.NopCloser(bytes.NewReader(body))
	v.mu.Lock()
	alive, ended := v.sessions[sessionOf(r)], v.ended
	user, password, logsIn := r.BasicAuth()
	refused := logsIn && !v.admits(user, password)
	v.mu.Unlock()
	if refused {
		answer.WriteHeader(http.StatusUnauthorized)
		return answer
	}
	if !alive {
		inner.Header.Del("Cookie")
		inner.Header.Del(restSessionHeader)
	}
	if !alive || method != "WaitForUpdatesEx" {
		v.model.Service.ServeMux.ServeHTTP(answer, inner)
		return answer
	}

	answered := make(chan struct{})
	go func() {
		defer close(answered)
		v.model.Service.ServeMux.ServeHTTP(answer, inner)
	}()
	select {
	case <-answered:
		return answer
	case <-ended:
		return v.relay(r, body, method)
	case <-r.Context().Done():
		return nil
	}
}

func sessionOf(r *http.Request) string {
	if cookie, err := r.Cookie(soap.SessionCookieName); err == nil && r.URL.Path == "/sdk" {
		return cookie.Value
	}
	return r.Header.Get(restSessionHeader)
}

// note follows the sessions, takes back the privileges that the simulator grants to all,
// and gives each answer of a watch a version of its own.
func (v *VCenter) note(r *http.Request, answer *httptest.ResponseRecorder, method, this string) []byte {
	v.mu.Lock()
	defer v.mu.Unlock()
	body := answer.Body.Bytes()
	if answer.Code != http.StatusOK {
		return body
	}
	const restSession = " /rest/com/vmware/cis/session"
	switch method {
	case "Login":
		v.sessions[must(http.ParseSetCookie(answer.Header().Get("Set-Cookie"))).Value] = true
	case http.MethodPost + restSession:
		var session struct{ Value string }
		check(json.Unmarshal(body, &session))
		v.sessions[session.Value] = true
	case "Logout", http.MethodDelete + restSession:
		delete(v.sessions, sessionOf(r))
	case "CreateFilter":
		// A filter that hears of a new VM forgets what it has reported, and may then tell of no deletion.
		// vCenter has no such fault, and the filter's collector finds new VMs without that.
		var filter simulator.PropertyFilter
		filter.Self = reference{Type: "PropertyFilter", Value: string(newFilter.FindSubmatch(body)[1])}
		v.model.Map().RemoveHandler(&filter)
	case "HasPrivilegeOnEntities":
		return privilege.ReplaceAllFunc(body, func(held []byte) []byte {
			id := string(privilege.FindSubmatch(held)[1])
			return fmt.Appendf(nil, "<privId>%s</privId><isGranted>%t", id, slices.Contains(v.privileges, id))
		})
	case "WaitForUpdatesEx":
		if watchVersion.Match(body) {
			v.versions[this] = rand.Text()
			return watchVersion.ReplaceAll(body, []byte("<returnval><version>"+v.versions[this]+"</version>"))
		}
	}
	return body
}
