package libvirtd

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
)

// Fault is what a Proxy does to its connections.
type Fault int32

// The faults.
const (
	NoFault Fault = iota
	// Down closes every connection, as a host does whose daemon has stopped.
	Down
	// Silent keeps them open and passes nothing on, as a host does that has lost power.
	Silent
	// NotLibvirt answers in HTTP.
	NotLibvirt
)

// Proxy stands before a daemon, to count its calls and to break the way to it.
type Proxy struct {
	// Socket is where clients connect.
	Socket string

	daemon   *Daemon
	listener net.Listener
	fault    atomic.Int32
	calls    atomic.Int64
	clients  sync.Map

	mu sync.Mutex
	// unanswered includes the calls of connections that have been closed, as those keep their workers.
	unanswered, mostUnanswered int
}

// NewProxy starts the daemon's one proxy.
func NewProxy(daemon *Daemon) (p *Proxy, err error) {
	p = &Proxy{Socket: filepath.Join(daemon.Home, "proxy-sock"), daemon: daemon}
	if p.listener, err = new(net.ListenConfig).Listen(context.Background(), "unix", p.Socket); err != nil {
		return nil, err
	}
	go func() {
		for {
			client, err := p.listener.Accept()
			if err != nil {
				return
			}
			go p.serve(client)
		}
	}()
	return p, nil
}

// Break starts a fault, or ends it with NoFault. Unless it is Silent, the open connections are closed.
func (p *Proxy) Break(fault Fault) {
	p.fault.Store(int32(fault))
	if fault == Silent {
		return
	}
	for client := range p.clients.Range {
		_ = client.(net.Conn).Close() // It may have ended by itself.
	}
}

// Calls counts the requests so far.
func (p *Proxy) Calls() int { return int(p.calls.Load()) }

// MostUnanswered returns the most calls that have awaited their answers at one time.
func (p *Proxy) MostUnanswered() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mostUnanswered
}

// count notes a packet. Its fifth word says whether it is a call, an answer or an event.
func (p *Proxy) count(packet []byte) {
	const call, answer = 0, 1
	p.mu.Lock()
	defer p.mu.Unlock()
	switch binary.BigEndian.Uint32(packet[16:]) {
	case call:
		p.calls.Add(1)
		p.unanswered++
		p.mostUnanswered = max(p.mostUnanswered, p.unanswered)
	case answer:
		p.unanswered--
	}
}

// Close ends the proxy and its connections.
func (p *Proxy) Close() error {
	p.Break(Down)
	return p.listener.Close()
}

func (p *Proxy) serve(client net.Conn) {
	p.clients.Store(client, true)
	defer p.clients.Delete(client)
	defer client.Close()
	switch Fault(p.fault.Load()) {
	case Down:
		return
	case NotLibvirt:
		_, _ = io.WriteString(client, "HTTP/1.1 400 Bad Request\r\n\r\n")
		_, _ = io.Copy(io.Discard, client)
		return
	default:
	}
	daemon, err := new(net.Dialer).DialContext(context.Background(), "unix", p.daemon.Socket())
	if err != nil {
		return
	}
	defer daemon.Close()
	go func() {
		p.forward(daemon, client)
		if Fault(p.fault.Load()) != Silent {
			_ = client.Close() // It may have ended first.
		}
	}()
	p.forward(client, daemon)
}

// forward passes on whole packets, each of which starts with its length.
func (p *Proxy) forward(from io.Reader, to io.Writer) {
	for {
		length := make([]byte, 4)
		if _, err := io.ReadFull(from, length); err != nil {
			return
		}
		packet := make([]byte, binary.BigEndian.Uint32(length))
		if _, err := io.ReadFull(from, packet[copy(packet, length):]); err != nil {
			return
		}
		p.count(packet)
		if Fault(p.fault.Load()) == Silent {
			continue
		}
		if _, err := to.Write(packet); err != nil {
			return
		}
	}
}
