// Package harness runs the real parts that the end-to-end tests and the demo
// share: etcd, kube-apiserver and the built hyperccm, all on loopback.
package harness

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"runtime"

	"github.com/stretchr/testify/require"
)

// T is the part of testing.TB that the harness needs, and that a Stage supplies.
type T interface {
	require.TestingT
	Helper()
	Logf(format string, args ...any)
	Failed() bool
	Cleanup(func())
	TempDir() string
	Context() context.Context
}

// Root returns the top folder of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Binary returns the path of the hyperccm under test.
func Binary() string { return cmp.Or(os.Getenv("HYPERCCM"), filepath.Join(Root(), "bin", "hyperccm")) }

// WriteFile writes a file that goes with the test, and returns its path.
func WriteFile(t T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
