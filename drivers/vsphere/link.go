package vsphere

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/vmware/govmomi/vapi/rest"
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
	"golang.org/x/sync/singleflight"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
	"github.com/hyperccm/hyperccm/drivers/internal/login"
)

const (
	// callTimeout bounds the wait for an answer where the core has set no deadline.
	callTimeout = 30 * time.Second
	// goodbyeTimeout bounds a call that only tidies up.
	goodbyeTimeout = 2 * time.Second
)

// Five bad logins in three minutes lock an account, and each replica makes its own.
var refusalPauses = login.AfterRefusal(3 * time.Minute)

var errClosed = errors.New("the session was closed, as the credentials have changed or hyperccm is stopping")

// link is the way to one vCenter, with one set of credentials. It logs in when it has to.
type link struct {
	address   string
	transport http.RoundTripper
	sources   []source
	logins    singleflight.Group

	mu       sync.Mutex
	current  *session
	closed   bool
	refusals map[account]*login.Backoff
}

// session is one login to the SOAP API. What is made with it on the server dies with it.
type session struct {
	*vim25.Client
	key     string
	account account
	// life ends when the session is given up, and with it each call that is under way.
	life context.Context
	end  context.CancelCauseFunc
	// views holds the ContainerView of each container.
	views sync.Map
	// rest has a login of its own, which is made when tags are first read.
	rest *rest.Client
}

func newLink(address string, trust *tls.Config, sources []source, instrument core.Instrument) *link {
	// govmomi's own transport ignores the deadline while it dials.
	direct := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: trust, IdleConnTimeout: time.Minute}
	return &link{
		address: address, sources: sources, refusals: map[account]*login.Backoff{},
		transport: instrument(limit.Bodies(direct, func(*http.Request) int64 { return limit.Answer })),
	}
}

// read is do for calls that change no VM. Every SOAP call is a POST, so the method cannot tell.
func (l *link) read(ctx context.Context, calls func(context.Context, *session) error) error {
	return l.do(core.AsRead(ctx), calls)
}

// do makes calls with a session, and once more with a new one if vCenter has ended the first.
func (l *link) do(ctx context.Context, calls func(context.Context, *session) error) error {
	err := l.try(ctx, calls)
	if errors.Is(err, errSessionEnded) {
		return l.try(ctx, calls)
	}
	return err
}

func (l *link) try(ctx context.Context, calls func(context.Context, *session) error) error {
	s, err := l.session(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	if err = calls(ctx, s); err == nil {
		return nil
	}
	if errors.Is(err, errSessionEnded) && s.life.Err() == nil {
		s.end(errSessionEnded)
		go s.logOutOfREST()
	}
	return cmp.Or(context.Cause(s.life), err)
}

func (l *link) session(ctx context.Context) (*session, error) {
	// One login serves all who wait for it, so it does not end with the first of them.
	result := l.logins.DoChan("", func() (any, error) {
		l.mu.Lock()
		s, closed := l.current, l.closed
		l.mu.Unlock()
		switch {
		case closed:
			return nil, errClosed
		case s != nil && s.life.Err() == nil:
			return s, nil
		}
		ctx, cancel := context.WithTimeout(core.AsRead(context.Background()), callTimeout/2)
		defer cancel()
		return l.logIn(ctx)
	})
	select {
	case <-ctx.Done():
		return nil, explain(ctx.Err())
	case outcome := <-result:
		s, _ := outcome.Val.(*session)
		return s, outcome.Err
	}
}

// logIn tries each source in turn, and reports what was wrong with the last.
func (l *link) logIn(ctx context.Context) (s *session, err error) {
	err = errors.New("the cloud-config has no credentials for this vCenter")
	for _, source := range l.sources {
		var who account
		if who, err = source(ctx); err != nil {
			continue
		}
		err = l.pace(who, func() (err error) {
			s, err = l.logInAs(ctx, who)
			return err
		})
		if !errors.Is(err, errRefused) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current = s
	return s, nil
}

// pace makes a login, unless vCenter has refused that very account lately. A corrected one is thus tried at once.
func (l *link) pace(who account, logIn func() error) error {
	l.mu.Lock()
	refusals := cmp.Or(l.refusals[who], &login.Backoff{})
	l.refusals[who] = refusals
	l.mu.Unlock()
	if err := refusals.Err(); err != nil {
		return err
	}
	err := logIn()
	if errors.Is(err, errRefused) {
		refusals.Fail(err, refusalPauses)
	} else if err == nil {
		refusals.Reset()
	}
	return err
}

func (l *link) logInAs(ctx context.Context, who account) (*session, error) {
	plain := l.route(soap.NewClient(&url.URL{Scheme: "https", Host: l.address, Path: vim25.Path}, false))
	plain.Namespace, plain.Version = "urn:"+vim25.Namespace, vim25.Version
	client := &vim25.Client{Client: plain, RoundTripper: explained{plain}}
	var err error
	if client.ServiceContent, err = methods.GetServiceContent(ctx, client); err != nil {
		return nil, err
	}
	if client.ServiceContent.SessionManager == nil || client.ServiceContent.ViewManager == nil {
		return nil, errNoVCenter
	}
	answer, err := methods.Login(ctx, client, &types.Login{
		This: *client.ServiceContent.SessionManager, UserName: who.user, Password: who.password,
	})
	if err != nil {
		return nil, err
	}
	s := &session{Client: client, key: answer.Returnval.Key, account: who, rest: rest.NewClient(client)}
	l.route(s.rest.Client)
	s.life, s.end = context.WithCancelCause(context.Background())
	return s, nil
}

// route sends a client's calls through our transport. It follows no redirect, which would take the password along.
func (l *link) route(client *soap.Client) *soap.Client {
	client.UserAgent = "hyperccm"
	client.Transport = l.transport
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return client
}

// close logs out, as vCenter allows only so many sessions.
func (l *link) close() {
	l.mu.Lock()
	s := l.current
	l.current, l.closed = nil, true
	l.mu.Unlock()
	if s == nil || s.life.Err() != nil {
		return
	}
	s.end(errClosed)
	s.logOutOfREST()
	tidy(func(ctx context.Context) error {
		_, err := methods.Logout(ctx, s, &types.Logout{This: *s.ServiceContent.SessionManager})
		return err
	})
}

func (s *session) logOutOfREST() {
	if s.rest.SessionID() != "" {
		tidy(s.rest.Logout)
	}
}

// tidy makes a call that frees something on the server. If it fails, vCenter does so when the session runs out.
func tidy(call func(context.Context) error) {
	ctx, cancel := context.WithTimeout(core.AsRead(context.Background()), goodbyeTimeout)
	defer cancel()
	_ = call(ctx)
}
