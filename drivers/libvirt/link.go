package libvirt

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/login"
)

const (
	dialTimeout = 5 * time.Second
	// openTimeout is longer than anyone waits, so that a daemon which is frozen gets few connections.
	openTimeout = 30 * time.Second
)

var (
	refusedPauses = login.AfterRefusal(5 * time.Second)
	// failedPauses are for a login that was in vain, as while the daemon restarts behind the SSH server.
	failedPauses = login.Pauses{First: time.Second, Longest: 30 * time.Second}
)

// link is the one connection to a host. It is opened when it is first needed, and again after it was lost.
type link struct {
	instrument core.Instrument
	lifetime   context.Context
	backoff    login.Backoff

	mu sync.Mutex
	// access is replaced when the credentials rotate. A connection that is open stays.
	access  *access
	current *connection
	// opening is nil unless a connection is being opened.
	opening *opening
}

// opening is one try to connect, which all who need the connection share.
type opening struct {
	began time.Time
	// done is closed once the fields below it are set.
	done       chan struct{}
	connection *connection
	err        error
}

func (l *link) connect(ctx context.Context) (*connection, error) {
	l.mu.Lock()
	if l.works() {
		defer l.mu.Unlock()
		return l.current, nil
	}
	if l.opening == nil {
		if err := l.backoff.Err(); err != nil {
			l.mu.Unlock()
			return nil, err
		}
		l.opening = &opening{began: time.Now(), done: make(chan struct{})}
		go l.open(l.opening, l.access)
	}
	try := l.opening
	l.mu.Unlock()

	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(time.Until(try.began.Add(callTimeout))):
		return nil, context.DeadlineExceeded
	case <-try.done:
		return try.connection, try.err
	}
}

// works reports whether the current connection is to be used. One with a call that hangs is never
// given up, as only its answer can show that the worker is free again. The caller holds the lock.
func (l *link) works() bool {
	c := l.current
	return c != nil && c.lifetime.Err() == nil && (!c.budget.isMute() || c.budget.hangs())
}

func (l *link) open(try *opening, to *access) {
	c := &connection{instrument: l.instrument, budget: newBudget()}
	c.lifetime, c.close = context.WithCancelCause(l.lifetime)
	giveUp := time.AfterFunc(openTimeout, func() { c.close(context.DeadlineExceeded) })
	var loggedIn bool
	err := core.InstrumentRead(l.instrument, func() error {
		dialled, err := dial(c.lifetime, to)
		if err != nil {
			return err
		}
		loggedIn = to.handshake != nil
		return c.open(dialled, to)
	})
	giveUp.Stop()

	l.mu.Lock()
	defer l.mu.Unlock()
	defer close(try.done)
	l.opening = nil
	switch {
	case err != nil:
		c.close(err)
		try.err = err
		l.noteFailure(err, to, loggedIn)
	case l.works(): // The daemon was frozen, and now answers on the old connection too.
		c.close(nil)
		try.connection = l.current
	default:
		l.disconnectLocked()
		l.backoff.Reset()
		l.current, try.connection = c, c
	}
}

func (l *link) noteFailure(err error, tried *access, loggedIn bool) {
	_, refused := errors.AsType[refusedLogin](err)
	switch {
	case tried != l.access: // The credentials have changed meanwhile.
	case refused || isDenied(err):
		l.backoff.Fail(err, refusedPauses)
	case loggedIn:
		l.backoff.Fail(err, failedPauses)
	}
}

// dial tries each address at which the daemon may listen, until one is there.
func dial(ctx context.Context, to *access) (dialled net.Conn, err error) {
	for _, address := range to.addresses {
		dialled, err = (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, to.network, address)
		if !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ECONNREFUSED) {
			break
		}
	}
	return dialled, err
}

func (l *link) disconnect() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.disconnectLocked()
}

func (l *link) disconnectLocked() {
	if l.current != nil {
		l.current.close(errConnectionLost)
	}
}

func (l *link) currentAccess() *access {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.access
}

func (l *link) rotate(to *access) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.access = to
	l.backoff.Reset()
}
