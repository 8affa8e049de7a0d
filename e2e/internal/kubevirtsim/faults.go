package kubevirtsim

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NamedFault is a Fault that makes every read fail, and what a CCM should say of it.
type NamedFault struct {
	Name  string
	Fault Fault
	Cause string
}

// Faults lists the ways in which an API server, or a proxy before it, fails.
var Faults = []NamedFault{
	{"401", withToken("expired"), "refused the credentials (401)"},
	{"403", Status(http.StatusForbidden), "permission denied (403)"},
	{"500", Status(http.StatusInternalServerError), "failed (500 "},
	{"503", Status(http.StatusServiceUnavailable), "failed (503 "},
	{"502FromProxy", echo(http.StatusBadGateway), "failed (502 "},
	{"Timeout", Hang, "did not answer in time"},
	{"UnservedAPI", unserved, "does not serve KubeVirt's API"},
	{"404FromProxy", echo(http.StatusNotFound), "does not serve KubeVirt's API"},
	{"404WithoutDetails", Status(http.StatusNotFound), "does not serve KubeVirt's API"},
	{"200FromProxy", emptyObject, "no usable answer"},
}

// Status answers with a Kubernetes Status that names no object.
func Status(code int) Fault {
	reasons := map[int]metav1.StatusReason{
		http.StatusForbidden: metav1.StatusReasonForbidden, http.StatusNotFound: metav1.StatusReasonNotFound,
	}
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		_ = json.NewEncoder(w).Encode(metav1.Status{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
			Status:   metav1.StatusFailure, Code: int32(code), Reason: reasons[code], Details: &metav1.StatusDetails{},
		})
	}
}

// Hang never answers.
func Hang(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() }

// StalledWatches opens every watch and then sends nothing.
func StalledWatches(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if !r.URL.Query().Has("watch") {
		next.ServeHTTP(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = http.NewResponseController(w).Flush()
	<-r.Context().Done()
}

// Only applies a fault to the requests whose path holds the text.
func Only(path string, fault Fault) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, path) {
			fault(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	}
}

// withToken lets the API server itself refuse the request.
func withToken(token string) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Set("Authorization", "Bearer "+token)
		next.ServeHTTP(w, r)
	}
}

// unserved has the API server itself answer for a version that it does not serve.
func unserved(w http.ResponseWriter, r *http.Request, next http.Handler) {
	r.URL.Path = strings.Replace(r.URL.Path, "/v1", "/v0", 1)
	next.ServeHTTP(w, r)
}

// echo is the error page of a careless proxy, which repeats the caller's token.
func echo(code int) Fault {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.Error(w, "cannot serve "+r.Header.Get("Authorization"), code)
	}
}

func emptyObject(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write([]byte("{}"))
}

// WithoutIPMode is an API server from before Kubernetes 1.30, whose Services have no ipMode.
func WithoutIPMode(w http.ResponseWriter, r *http.Request, next http.Handler) {
	r.Header.Del("Accept-Encoding")
	next.ServeHTTP(renaming{w}, r)
}

// renaming hides ipMode from clients, by giving that field an unknown name of the same length.
type renaming struct{ http.ResponseWriter }

func (w renaming) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w renaming) Write(body []byte) (int, error) {
	return w.ResponseWriter.Write(bytes.ReplaceAll(body, []byte(`"ipMode"`), []byte(`"ipNone"`)))
}
