package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/login"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// renewAfter is half the life of a ticket.
const renewAfter = time.Hour

var (
	passwordPauses = login.AfterRefusal(15 * time.Second)
	// A host whose cluster file system is restarting refuses a good token, so the first pause is short.
	tokenPauses = login.AfterRefusal(time.Second)
)

var tokenID = regexp.MustCompile(`^[^\s!=]+@[^\s!=]+![^\s!=]+$`)

// pass is what a request is signed with: an API token, a ticket, or nothing.
type pass struct {
	tokenID, tokenSecret string
	// With a ticket, a write needs the token against cross-site forgery too.
	ticket, csrf string
}

type credentials interface {
	pass(ctx context.Context, api *client) (pass, error)
	// answered takes the outcome of a call that was signed with the pass.
	// It reports whether the call was refused, and a second try could succeed.
	answered(pass, error) (retry bool)
}

type token struct {
	id, secret tokenPart
	refusals   login.Backoff
}

func (t *token) pass(context.Context, *client) (pass, error) {
	return pass{tokenID: t.id.value, tokenSecret: t.secret.value}, cmp.Or(t.id.err, t.secret.err, t.refusals.Err())
}

func (t *token) answered(_ pass, err error) bool {
	if hasStatus(err, http.StatusUnauthorized) {
		t.refusals.Fail(err, tokenPauses)
	} else if err == nil {
		t.refusals.Reset()
	}
	return false
}

// tokenPart is a value from the cloud-config, or from a file that it names.
type tokenPart struct {
	key, path, value string
	// err says why the file gave no value.
	err error
}

func (p *tokenPart) read(file *config.File) error {
	if p.path == "" {
		return nil
	}
	data, err := file.ReadNamed(p.path)
	if fields := strings.Fields(cloudconfig.Text(data)); len(fields) == 1 {
		p.value = fields[0]
	} else {
		err = cmp.Or(err, errors.New("it must hold the one value and nothing else"))
		p.err = fmt.Errorf("%s_file cannot be used: %w", p.key, err)
	}
	return p.err
}

// passwordLogin trades a password for tickets.
type passwordLogin struct {
	username, password string
	refusals           login.Backoff

	mu      sync.Mutex
	current pass
	issued  time.Time
}

func (l *passwordLogin) pass(ctx context.Context, api *client) (pass, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.refusals.Err()
	if err == nil && (l.current.ticket == "" || time.Since(l.issued) > renewAfter) {
		err = l.renew(ctx, api)
	}
	// The old ticket still works for an hour after a renewal has failed.
	if l.current.ticket == "" {
		return pass{}, err
	}
	return l.current, nil
}

func (l *passwordLogin) renew(ctx context.Context, api *client) error {
	issued, err := l.request(ctx, api)
	if err == nil {
		l.current, l.issued = issued, time.Now()
		l.refusals.Reset()
	} else if hasStatus(err, http.StatusUnauthorized) || errors.Is(err, errSecondFactor) {
		l.refusals.Fail(err, passwordPauses)
	}
	return err
}

const loginPath = "/access/ticket"

var errSecondFactor = errors.New("the user needs a second factor; use an API token instead")

func (l *passwordLogin) request(ctx context.Context, api *client) (pass, error) {
	var answer struct {
		Ticket  text `json:"ticket"`
		CSRF    text `json:"CSRFPreventionToken"`
		NeedTFA text `json:"NeedTFA"`
	}
	form := url.Values{"username": {l.username}, "password": {l.password}}
	switch err := api.exchange(core.AsRead(ctx), call{path: loginPath, form: form}, pass{}, &answer); {
	case err != nil:
		return pass{}, err
	case answer.NeedTFA.isTrue():
		return pass{}, errSecondFactor
	case answer.Ticket == "":
		return pass{}, errNotProxmox
	}
	return pass{ticket: string(answer.Ticket), csrf: string(answer.CSRF)}, nil
}

func (l *passwordLogin) answered(used pass, err error) bool {
	if !hasStatus(err, http.StatusUnauthorized) {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == used {
		l.current = pass{}
	}
	return true
}
