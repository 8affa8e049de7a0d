package harness

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
)

// Process is a running hyperccm.
type Process struct {
	// LogFile holds all that it has printed.
	LogFile string

	t       T
	command *exec.Cmd
	exited  chan struct{}
	stopped atomic.Bool
	port    int
	admin   *rest.Config
}

// Command returns hyperccm with an empty environment, so that it can find no
// cluster, proxy or credential of the machine that it runs on.
func Command(t T, args ...string) *exec.Cmd {
	command := exec.CommandContext(t.Context(), Binary(), args...)
	command.Env = []string{}
	return command
}

// Start runs hyperccm against the guest cluster, under the RBAC that we ship. The
// flags come last, so they can override.
func (g *Guest) Start(cloudConfig string, flags ...string) *Process {
	g.t.Helper()
	return g.Run(Binary(), append([]string{
		"--cloud-config=" + WriteFile(g.t, "cloud-config", cloudConfig), "--kubeconfig=" + g.KubeconfigFor("hyperccm"),
	}, flags...)...)
}

// Run runs a binary with these arguments, on a free port of loopback and outside the checkout.
func (g *Guest) Run(binary string, args ...string) *Process {
	g.t.Helper()
	p := &Process{
		t: g.t, LogFile: filepath.Join(g.t.TempDir(), "hyperccm.log"), exited: make(chan struct{}), admin: g.Admin,
	}
	p.port = freePort(g.t)
	p.command = Command(g.t, append(args, "--bind-address=127.0.0.1", "--secure-port="+strconv.Itoa(p.port))...)
	p.command.Path, p.command.Args[0] = binary, binary
	p.command.Dir = filepath.Dir(p.LogFile)
	p.command.Env = append(p.command.Env, g.Env...)
	p.command.Cancel = nil // Cleanup stops it, and checks how.
	// A Ctrl-C in the demo reaches the demo alone, which then stops things in order.
	p.command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}

	log, err := os.Create(p.LogFile)
	require.NoError(g.t, err)
	defer log.Close()
	p.command.Stdout, p.command.Stderr = log, log
	require.NoError(g.t, p.command.Start(), "`make build` builds hyperccm")
	go func() {
		_ = p.command.Wait() // Stop looks at the exit code.
		close(p.exited)
	}()
	g.t.Cleanup(func() {
		defer func() {
			if g.t.Failed() {
				g.t.Logf("hyperccm's log:\n%s", p.Log())
			}
		}()
		p.Stop()
		require.NotContains(g.t, p.Log(), "WARNING: DATA RACE")
	})
	return p
}

// Stop ends the process as the kubelet would, and checks that it had not ended before.
func (p *Process) Stop() {
	p.t.Helper()
	if p.stopped.Swap(true) {
		return
	}
	require.NoError(p.t, p.command.Process.Signal(syscall.SIGTERM), "hyperccm ended by itself")
	if !isClosedInTime(p.exited) {
		require.NoError(p.t, errors.Join(errors.New("hyperccm ignores SIGTERM"), p.command.Process.Kill()))
	}
	require.Zero(p.t, p.command.ProcessState.ExitCode(), "exit code after SIGTERM")
}

// Kill ends the process with no warning, and waits until it has gone.
func (p *Process) Kill() { p.end(syscall.SIGKILL) }

// Terminate sends SIGTERM and waits. Unlike Stop, it accepts a process that has already ended by itself.
func (p *Process) Terminate() { p.end(syscall.SIGTERM) }

func (p *Process) end(signal syscall.Signal) {
	p.stopped.Store(true)
	_ = p.command.Process.Signal(signal) // It fails only for a process that has ended.
	if !isClosedInTime(p.exited) {
		p.t.Errorf("hyperccm ignores %v: %v", signal, p.command.Process.Kill())
	}
}

// Freeze suspends the process, as a paused VM or a starved container would, and returns what resumes it.
func (p *Process) Freeze() (resume func()) {
	require.NoError(p.t, p.command.Process.Signal(syscall.SIGSTOP))
	return func() { require.NoError(p.t, p.command.Process.Signal(syscall.SIGCONT)) }
}

// Stopped reports whether the process was told to end.
func (p *Process) Stopped() bool { return p.stopped.Load() }

// PID returns the process's ID.
func (p *Process) PID() int { return p.command.Process.Pid }

// URL returns the address of a path on the process's own port.
func (p *Process) URL(path string) string { return fmt.Sprintf("https://127.0.0.1:%d%s", p.port, path) }

// Done returns a channel that is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.exited }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Log returns all that the process has printed.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.LogFile)
	require.NoError(p.t, err)
	return string(text)
}

// AwaitLog waits until the process has printed the text.
func (p *Process) AwaitLog(text string) {
	p.t.Helper()
	Eventually(p.t, func() error {
		if !strings.Contains(p.Log(), text) {
			return fmt.Errorf("the log lacks %q", text)
		}
		return nil
	})
}

// AwaitMoreLog waits until the process has printed the text so many more times.
func (p *Process) AwaitMoreLog(times int, text string) {
	p.t.Helper()
	AwaitGrowth(p.t, times, "mentions of "+text, func() int { return strings.Count(p.Log(), text) })
}

// Metric scrapes the process as the cluster's admin, and sums the series whose
// lines hold all the parts.
func (p *Process) Metric(name string, parts ...string) (sum float64) {
	p.t.Helper()
	var body string
	Eventually(p.t, func() (err error) {
		body, err = p.scrape()
		return err
	})
series:
	for line := range strings.Lines(body) {
		if !strings.HasPrefix(line, name+"{") && !strings.HasPrefix(line, name+" ") {
			continue
		}
		for _, part := range parts {
			if !strings.Contains(line, part) {
				continue series
			}
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
		require.NoError(p.t, err)
		sum += value
	}
	return sum
}

// MetricAbove fails unless the sum of a metric exceeds the limit.
func (p *Process) MetricAbove(limit float64, name string, parts ...string) error {
	if sum := p.Metric(name, parts...); sum <= limit {
		return fmt.Errorf("%s is %v, want more than %v", name, sum, limit)
	}
	return nil
}

func (p *Process) scrape() (string, error) { return p.get(rest.CopyConfig(p.admin), "/metrics") }

// Get fetches a path with a bearer token, which may be empty. Any status but 200 is an error.
func (p *Process) Get(path, token string) (string, error) {
	return p.get(&rest.Config{BearerToken: token}, path)
}

func (p *Process) get(config *rest.Config, path string) (string, error) {
	config.Insecure, config.CAData = true, nil // It makes its own certificate.
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return "", err
	}
	response, err := client.Get(p.URL(path)) //nolint:noctx // Loopback, and Eventually bounds it.
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	return string(body), err
}

func freePort(t T) int {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}
