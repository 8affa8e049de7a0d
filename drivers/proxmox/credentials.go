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
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

const (
	// renewAfter is half the life of a ticket.
	renewAfter = time.Hour
	// loginPause keeps a wrong password from locking the account.
	loginPause = 15 * time.Second
)

var tokenID = regexp.MustCompile(`^[^\s!=]+@[^\s!=]+![^\s!=]+$`)

// pass is what a request is signed with: an API token, a ticket, or nothing.
type pass struct{ tokenID, tokenSecret, ticket string }

type credentials interface {
	pass(ctx context.Context, api *client) (pass, error)
	// refused is called when the server rejects a pass. It reports whether a second try could succeed.
	refused(pass) bool
}

type token struct{ id, secret tokenPart }

func (t token) pass(context.Context, *client) (pass, error) {
	return pass{tokenID: t.id.value, tokenSecret: t.secret.value}, cmp.Or(t.id.err, t.secret.err)
}

func (token) refused(pass) bool { return false }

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

// login trades a password for tickets.
type login struct {
	username, password string

	mu      sync.Mutex
	ticket  string
	issued  time.Time
	failure error
	failed  time.Time
}

func (l *login) pass(ctx context.Context, api *client) (pass, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if (l.ticket == "" || time.Since(l.issued) > renewAfter) && time.Since(l.failed) > loginPause {
		ticket, err := l.request(ctx, api)
		l.failure = err
		if err == nil {
			l.ticket, l.issued = ticket, time.Now()
		} else if hasStatus(err, http.StatusUnauthorized) || errors.Is(err, errSecondFactor) {
			l.failed = time.Now()
		}
	}
	if l.ticket == "" {
		return pass{}, l.failure
	}
	return pass{ticket: l.ticket}, nil
}

var errSecondFactor = errors.New("the user needs a second factor; use an API token instead")

func (l *login) request(ctx context.Context, api *client) (string, error) {
	var answer struct {
		Ticket  text `json:"ticket"`
		NeedTFA text `json:"NeedTFA"`
	}
	form := url.Values{"username": {l.username}, "password": {l.password}}
	switch err := api.exchange(core.AsRead(ctx), call{path: "/access/ticket", form: form}, pass{}, &answer); {
	case err != nil:
		return "", err
	case answer.NeedTFA.isTrue():
		return "", errSecondFactor
	case answer.Ticket == "":
		return "", errNotProxmox
	}
	return string(answer.Ticket), nil
}

func (l *login) refused(used pass) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ticket == used.ticket {
		l.ticket = ""
	}
	return true
}
