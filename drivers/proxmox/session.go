package proxmox

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"

	telmate "github.com/Telmate/proxmox-api-go/proxmox"
)

// send makes one request. It is all that we use of the Telmate library: its
// Client has no deadlines and panics on absent fields, its Login keeps stale
// tickets, and its Debug logs secrets. A Session is not safe to change while in
// use, so each request has its own.
func send(ctx context.Context, httpClient *http.Client, target string, form url.Values,
	signed pass,
) (status int, body []byte, err error) {
	session, err := telmate.NewSession(target, httpClient, "", nil)
	if err != nil {
		return 0, nil, err
	}
	session.AuthTicket, session.CsrfToken = signed.ticket, signed.csrf
	if signed.tokenID != "" {
		session.SetAPIToken(signed.tokenID, signed.tokenSecret)
	}

	method, headers := http.MethodGet, http.Header{}
	var content io.Reader
	if form != nil {
		method, content = http.MethodPost, strings.NewReader(form.Encode())
		headers.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	request, err := session.NewRequest(method, target, &headers, content)
	if err != nil {
		return 0, nil, err
	}
	// With a status that is not 2xx, Do returns both the response and an error.
	response, err := session.Do(request.WithContext(ctx))
	if response == nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, body, err
}
