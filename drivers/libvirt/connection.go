package libvirt

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"

	"github.com/hyperccm/hyperccm/core"
)

const (
	connectTimeout = 5 * time.Second

	// These are the sizes that a packet of libvirt's protocol can have.
	smallestPacket, largestPacket = 28, 32<<20 + 4
)

// connection is one connection to a daemon. The library's calls take no context,
// so closing the connection is the only way to end them.
type connection struct {
	api        *golibvirt.Libvirt
	instrument core.Instrument
	// timeout is how long a call may take before the daemon counts as dead.
	timeout time.Duration
	// lifetime ends, with the cause, when the connection is closed or lost.
	lifetime context.Context
	close    context.CancelCauseFunc
}

func (h *host) connect(ctx context.Context, timeout time.Duration) (*connection, error) {
	c := &connection{instrument: h.instrument, timeout: timeout}
	c.lifetime, c.close = context.WithCancelCause(h.lifetime)
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { c.close(ctx.Err()) })()

	if err := core.InstrumentRead(h.instrument, func() error { return c.open(ctx, h.access.Load()) }); err != nil {
		c.close(err)
		return nil, context.Cause(c.lifetime)
	}
	return c, nil
}

func (c *connection) open(ctx context.Context, to *access) error {
	dialled, err := new(net.Dialer).DialContext(ctx, to.network, to.address)
	if err != nil {
		return err
	}
	// We close the raw socket, because closing TLS or SSH in an orderly way could wait for a peer that is dead.
	context.AfterFunc(c.lifetime, func() { dialled.Close() }) //nolint:gosec // Nothing is left to do if that fails.
	stream := dialled
	if to.handshake != nil {
		if stream, err = to.handshake(dialled); err != nil {
			return err
		}
	}
	checked := &packets{Conn: stream, buffered: bufio.NewReader(stream), lost: c.close}
	c.api = golibvirt.NewWithDialer(dialers.NewAlreadyConnected(checked))
	return c.api.ConnectToURI(golibvirt.ConnectURI(to.uri))
}

// call makes one call. If ctx ends first, the call goes on alone until it is answered or its own time is up.
func call[T any](ctx context.Context, c *connection, ask func(*golibvirt.Libvirt) (T, error)) (none T, _ error) {
	var answer T
	done := make(chan error, 1)
	go func() {
		defer time.AfterFunc(c.timeout, func() { c.close(context.DeadlineExceeded) }).Stop()
		done <- core.InstrumentRead(c.instrument, func() (err error) {
			answer, err = ask(c.api)
			return err
		})
	}()
	select {
	case <-ctx.Done():
		return none, ctx.Err()
	case err := <-done:
		if err != nil && c.lifetime.Err() != nil {
			return none, context.Cause(c.lifetime)
		}
		return answer, err
	}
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
		if err != nil {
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
