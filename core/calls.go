package core

import (
	"context"
	"net/http"
)

type readKey struct{}

// AsRead returns a context whose HTTP requests change nothing on the platform, whatever their method. A driver
// uses it to log in or read by POST, because only the replica that holds the leader lease may write.
func AsRead(ctx context.Context) context.Context { return context.WithValue(ctx, readKey{}, true) }

// IsWrite reports whether a request may change something. Every request may, except a GET and one that was made
// with AsRead.
func IsWrite(request *http.Request) bool {
	return request.Method != http.MethodGet && request.Context().Value(readKey{}) == nil
}
