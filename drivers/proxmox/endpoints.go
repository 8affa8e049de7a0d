package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

var errEndpointChanged = errors.New(
	"no one of the url and the fallback_urls answered a whole read; check that their hosts are up")

func parseEndpoint(endpoint string) *url.URL {
	parsed, _ := url.Parse(endpoint) // The settings have been checked.
	return parsed
}

// hostAndPort fills in the port that a URL without one stands for.
func hostAndPort(endpoint *url.URL) string {
	port := cmp.Or(endpoint.Port(), map[string]string{"http": "80", "https": "443"}[endpoint.Scheme])
	return net.JoinHostPort(endpoint.Hostname(), port)
}

func (api *client) indexAt(turn int64) int { return int(turn % int64(len(api.endpoints))) }

// moveTo makes a later turn's endpoint the one to try first, unless another call has gone that far already.
func (api *client) moveTo(turn int64) {
	for now := api.turn.Load(); now < turn && !api.turn.CompareAndSwap(now, turn); {
		now = api.turn.Load()
	}
}

// movedSince reports whether the answers since a turn may have come from more than one endpoint.
func (api *client) movedSince(turn int64) bool {
	return len(api.endpoints) > 1 && api.turn.Load() != turn
}

// exchange tries each endpoint until one answers, and stays with that one.
func (api *client) exchange(ctx context.Context, c call, signed pass, data any) error {
	first := api.turn.Load()
	failures := make([]error, len(api.endpoints))
	// notForwarded is set once an endpoint could not reach the call's host. That may be the fault of
	// either, so one more endpoint is asked. Each such try takes seconds.
	var notForwarded error
	for turn := first; turn < first+int64(len(api.endpoints)); turn++ {
		endpoint := api.endpoints[api.indexAt(turn)]
		callCtx, cancel := context.WithTimeout(ctx, callTimeout)
		status, body, err := send(callCtx, api.access.Load().http, endpoint+c.path, c.form, signed)
		slow := callCtx.Err() != nil
		cancel()
		switch {
		case limit.Exceeded(err):
			return explainTransport(err)
		case notForwarded != nil && (slow || c.missedItsHost(status)):
			return api.noteFailure(c.host, notForwarded)
		case slow && c.host != "" && !c.guest && ctx.Err() == nil:
			return api.noteFailure(c.host, fmt.Errorf("host %q did not answer in time; check that it is up", c.host))
		case slow && (c.host != "" || ctx.Err() != nil):
			return explainTransport(os.ErrDeadlineExceeded) // The endpoint may be sound.
		case c.missedItsHost(status):
			notForwarded = explainStatus(status, c)
		case err != nil:
			failures[api.indexAt(turn)] = withAddress(explainTransport(err), endpoint)
		case c.blamesTheEndpoint(status):
			failures[api.indexAt(turn)] = explainStatus(status, c)
		default:
			api.moveTo(turn)
			return readAnswer(c, endpoint, status, body, data)
		}
		if notForwarded == nil {
			api.moveTo(turn + 1)
		}
	}
	if notForwarded != nil {
		return api.noteFailure(c.host, notForwarded)
	}
	return failures[0] // Always the same one, so that the message does not keep changing.
}

// missedItsHost reports whether the endpoint could not forward the call to its host.
// A guest's broken answer gives a similar status, but the host is not to blame for that.
func (c call) missedItsHost(status int) bool {
	return c.host != "" && (status == statusNoRoute || isForwardingFailure(status) && !c.guest)
}

// blamesTheEndpoint is true of a proxy's failures, and of a host whose pvedaemon or pve-cluster is down.
func (c call) blamesTheEndpoint(status int) bool {
	switch status {
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	case http.StatusInternalServerError:
		return c.host == "" && !c.mayFail
	}
	return c.host == "" && isForwardingFailure(status)
}

func readAnswer(c call, endpoint string, status int, body []byte, data any) error {
	if blamesTheURL(status, endpoint) {
		return withAddress(explainStatus(status, c), endpoint)
	}
	if status != http.StatusOK {
		return explainStatus(status, c)
	}
	err := decode(body, data)
	if errors.Is(err, errNotProxmox) {
		return withAddress(err, endpoint)
	}
	return err
}

// fromOneMember repeats a read until a single endpoint has given all its answers and has not been found cut off.
// Otherwise the quorum of one host could vouch for the stale answer of another. Each endpoint gets one try.
func (api *client) fromOneMember(read func() error) error {
	var doubt error
	for end := api.turn.Load() + int64(len(api.endpoints)); ; {
		turn := api.turn.Load()
		err := read()
		_, isCutOff := errors.AsType[*cutOffError](err)
		isAnswer := err == nil || errors.Is(err, core.ErrGone)
		switch {
		case isCutOff:
			doubt = cmp.Or(doubt, err)
			api.moveTo(turn + 1)
		case errors.Is(err, errEndpointChanged), isAnswer && api.movedSince(turn):
		default:
			return err
		}
		if api.turn.Load() >= end {
			return cmp.Or(doubt, errEndpointChanged)
		}
	}
}
