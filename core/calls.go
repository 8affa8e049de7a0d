package core

import (
	"context"
	"net/http"
	"net/url"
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

// Instrument wraps the HTTP transport of a driver, so that every call to the
// platform is counted and timed, and only the leader writes.
type Instrument = func(http.RoundTripper) http.RoundTripper

// InstrumentRead counts and times a read of a platform that does not speak HTTP.
// In the metrics it is a GET, with the code 200 or "error".
func InstrumentRead(instrument Instrument, read func() error) error {
	return instrumentCall(context.Background(), instrument, http.MethodGet, read)
}

// InstrumentWrite is InstrumentRead for a call that changes something. In the metrics it is a POST.
func InstrumentWrite(ctx context.Context, instrument Instrument, write func() error) error {
	return instrumentCall(ctx, instrument, http.MethodPost, write)
}

func instrumentCall(ctx context.Context, instrument Instrument, method string, call callTransport) error {
	request := (&http.Request{Method: method, URL: &url.URL{}}).WithContext(ctx)
	response, err := instrument(call).RoundTrip(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

type callTransport func() error

func (call callTransport) RoundTrip(*http.Request) (*http.Response, error) {
	if err := call(); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}
