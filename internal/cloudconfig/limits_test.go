package cloudconfig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func listOf(item string, count int) string { return "[" + strings.Repeat(item+",", count) + "]" }

func TestAFileIsMeasuredBeforeItIsExpanded(t *testing.T) {
	nested := "a0: &a0 [x, x]\n"
	for i := range 100 {
		nested += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i+1, i+1, i, i)
	}
	longText := "a: &a " + strings.Repeat("x", 100_000) + "\n"
	longList := "u: &u x\nc: &c {fallback_urls: " + listOf("*u", 4000) + "}\n"
	defaults := "nodes: {unmanaged: " + listOf("a=b", 3000) + "}\n"
	for want, text := range map[string]string{
		"it has 1907 MiB, and the limit is 4 MiB":             longText + "b: " + listOf("*a", 20_000),
		"it has 16016009 values, and the limit is 200000":     longList + "clusters: " + listOf("*c", 4000),
		"e+31 values, and the limit is 200000":                nested,
		"f:2: backends: there are 1000, and the limit is 100": defaults + "backends: " + listOf("{}", 1000),
		"it has 303407 values, and the limit is 200000":       defaults + "backends: " + listOf("{}", 100),
	} {
		_, err := Parse("f", []byte(text), nil)
		assert.ErrorContains(t, err, want)
	}

	assert.ErrorContains(t, CheckExpansion(nested), "the limit is 200000")
	assert.NoError(t, CheckExpansion("a: &a {b: c}\nd: "+listOf("*a", 1000)))
	assert.NoError(t, CheckExpansion("{"), "that is for the file's own parser to say")
}

func TestOnlyTheFirstHundredErrorsAreShown(t *testing.T) {
	_, _, _, err := decode("nodes: {matchBy: " + listOf("x", 80_000) + "}")
	require.Error(t, err)
	lines := strings.Split(err.Error(), "\n")
	require.Len(t, lines, 101)
	assert.Contains(t, lines[99], "nodes.matchBy[99]: no such rule")
	assert.Equal(t, "f: and 79900 more", lines[100])
}

func TestAPipeInPlaceOfAFileIsRefusedAndItsReplacementNoticed(t *testing.T) {
	dir, sources := t.TempDir(), Sources{}
	path, token := filepath.Join(dir, "cloud-config"), filepath.Join(dir, "token")
	require.NoError(t, os.WriteFile(path, []byte(plain), 0o600))
	require.NoError(t, syscall.Mkfifo(token, 0o600))
	text, err := sources.Read(path)
	require.NoError(t, err)
	opened, err := testOpener.Open(path, text, sources)
	require.NoError(t, err)
	_, err = opened.Blocks[0].ReadNamed(token)
	require.EqualError(t, err, "it is a pipe or a device; name a regular file")
	_, err = Sources{}.ReadRegular(token)
	require.ErrorContains(t, err, "it is a pipe")
	assert.False(t, sources.Changed())

	require.NoError(t, os.Remove(token))
	require.NoError(t, os.WriteFile(token, []byte("new"), 0o600))
	assert.True(t, sources.Changed())
}

func TestTheCloudConfigItselfMayBeAPipe(t *testing.T) {
	path, sources := filepath.Join(t.TempDir(), "cloud-config"), Sources{}
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	go func() { assert.NoError(t, os.WriteFile(path, []byte(plain), 0o600)) }()
	_, err := sources.Read(path)
	require.NoError(t, err)
	assert.False(t, sources.Changed())
}
