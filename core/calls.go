package core

import (
	"context"
	"net/http"
	"strings"
)

type readKey struct{}

// AsRead returns a context whose HTTP requests change nothing on the platform, whatever their method. A driver
// that reads by POST uses it, because only the replica that holds the leader lease may write.
func AsRead(ctx context.Context) context.Context { return context.WithValue(ctx, readKey{}, true) }

// IsWrite reports whether a request may change something. Every request may, except a GET, one that was made
// with AsRead, and a form, which is how a login is sent.
func IsWrite(request *http.Request) bool {
	isMarked := request.Context().Value(readKey{}) != nil
	isLogin := strings.HasPrefix(request.Header.Get("Content-Type"), "application/x-www-form-urlencoded")
	return request.Method != http.MethodGet && !isMarked && !isLogin
}
