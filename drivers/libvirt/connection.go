package libvirt

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"

	"github.com/hyperccm/hyperccm/core"
)

// These are the sizes that a packet of libvirt's protocol can have.
const smallestPacket, largestPacket = 28, 32<<20 + 4

// daemon makes the calls of one connection.
type daemon = *golibvirt.Libvirt

// connection is one connection to a daemon.
type connection struct {
	api        daemon
	instrument core.Instrument
	budget     *budget
	// lifetime ends, with the cause, when the connection is closed or lost.
	lifetime context.Context
	close    context.CancelCauseFunc
	// changed gives each domain that changes, once the watch has subscribed. Only the watch uses it.
	changed <-chan golibvirt.Domain
}

// open logs in on a socket that has been dialled, and opens the hypervisor.
func (c *connection) open(dialled net.Conn, to *access) (err error) {
	// We close the raw socket, because closing TLS or SSH in an orderly way could wait for a peer that is dead.
	context.AfterFunc(c.lifetime, func() { dialled.Close() })
	stream := dialled
	if to.handshake != nil {
		if stream, err = to.handshake(dialled); err != nil {
			return c.causeOf(err)
		}
	}
	checked := &packets{Conn: stream, buffered: bufio.NewReader(stream), lost: c.close}
	c.api = golibvirt.NewWithDialer(dialers.NewAlreadyConnected(checked))
	return c.causeOf(c.api.ConnectToURI(golibvirt.ConnectURI(to.uri)))
}

// causeOf returns why the connection was lost, if it was. The daemon's own error
// comes first, as the library closes a connection whose opening the daemon has refused.
func (c *connection) causeOf(err error) error {
	if err == nil || isFromDaemon(err) || c.lifetime.Err() == nil {
		return err
	}
	return context.Cause(c.lifetime)
}

// call makes calls about one subject, one after another. They cannot be cancelled. If ctx ends or
// their time is up, they go on alone, and count against the budget until the daemon answers.
func call[T any](
	ctx context.Context, c *connection, about subject, ask func(daemon) (T, error),
) (none T, _ error) {
	if err := c.budget.take(ctx, about); err != nil {
		return none, err
	}
	var answer T
	done := make(chan error, 1)
	go func() {
		send := func() (err error) {
			answer, err = ask(c.api)
			return err
		}
		var err error
		if about.kind == powering {
			err = core.InstrumentWrite(ctx, c.instrument, send)
		} else {
			err = core.InstrumentRead(c.instrument, send)
		}
		c.budget.release(about)
		done <- err
	}()
	select {
	case <-ctx.Done():
		return none, ctx.Err()
	case <-time.After(about.timeout()):
		return none, overdue(about)
	case err := <-done:
		return answer, c.causeOf(err)
	}
}

// ping finds out whether the hypervisor's daemon still answers. If that has restarted behind a proxy, the
// proxy keeps the connection open but fails every call, so such a connection is closed.
func (c *connection) ping(ctx context.Context) error {
	_, err := call(ctx, c, subject{kind: pinging}, daemon.ConnectGetLibVersion)
	if isFromDaemon(err) {
		c.close(err)
	}
	return err
}

// packets stands between the library and the daemon. The library would allocate whatever
// length a packet claims, and would read again for ever after some network errors.
type packets struct {
	net.Conn
	buffered *bufio.Reader
	lost     func(error)
	// left is how much of the current packet has yet to be read.
	left int
}

func (p *packets) Read(into []byte) (int, error) {
	if p.left == 0 {
		length, err := p.buffered.Peek(4)
		if refused, ok := errors.AsType[refusal](err); ok {
			return p.end(refused)
		} else if err != nil {
			return p.end(errConnectionLost)
		}
		p.left = int(binary.BigEndian.Uint32(length))
		if p.left < smallestPacket || p.left > largestPacket {
			p.left = 0
			return p.end(errNotLibvirt)
		}
	}
	count, err := p.buffered.Read(into[:min(len(into), p.left)])
	if err != nil {
		return p.end(errConnectionLost)
	}
	p.left -= count
	return count, nil
}

// Write gives a lost connection the same cause as Read does, whichever of them notices first.
func (p *packets) Write(packet []byte) (int, error) {
	count, err := p.Conn.Write(packet)
	if err != nil {
		p.lost(errConnectionLost)
	}
	return count, err
}

func (p *packets) end(cause error) (int, error) {
	p.lost(cause)
	return 0, io.EOF
}
