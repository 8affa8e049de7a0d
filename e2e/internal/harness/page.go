package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

var shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```$")

// Page follows a page of the manual: it runs the blocks of shell commands as they stand there, one after another.
type Page struct {
	// Dir plays the reader's clone of the repository. It has the chart, and no Makefile.
	Dir string
	// Fill holds pairs of an example's value and the one that a reader would write in its place.
	Fill []string
	// Functions stand in for the programs that cannot run in a test.
	Functions string
	// Env is added to an environment that has nothing of this machine's but its PATH.
	Env []string

	t      T
	blocks []string
}

// OpenPage reads a page, given by its path in docs. The test fails unless it runs every block.
func OpenPage(t T, path string) *Page {
	text, err := os.ReadFile(filepath.Join(Root(), "docs", path))
	require.NoError(t, err)
	p := &Page{t: t, Dir: t.TempDir()}
	for _, block := range shellBlock.FindAllStringSubmatch(string(text), -1) {
		p.blocks = append(p.blocks, block[1])
	}
	require.NoError(t, os.Symlink(filepath.Join(Root(), "charts"), filepath.Join(p.Dir, "charts")))
	t.Cleanup(func() {
		if !t.Failed() {
			require.Empty(t, p.blocks, "these commands of %s were not run", path)
		}
	})
	return p
}

// Write puts a file that the page takes for granted into Dir.
func (p *Page) Write(name, content string) {
	path := filepath.Join(p.Dir, name)
	require.NoError(p.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(p.t, os.WriteFile(path, []byte(content), 0o600))
}

// PointAt makes a cluster the one that kubectl uses.
func (p *Page) PointAt(cluster *Cluster) {
	p.Env = append(p.Env, "KUBECONFIG="+WriteFile(p.t, "kubeconfig", cluster.AdminKubeconfig()))
}

// RunNext runs the next block, which must have the given words in it, and returns what that printed.
// A block may wait for the cluster, so play is called again and again until it ends.
func (p *Page) RunNext(words string, play func()) string {
	p.t.Helper()
	require.NotEmpty(p.t, p.blocks, "the page has no more commands")
	block := p.blocks[0]
	p.blocks = p.blocks[1:]
	require.Contains(p.t, block, words)
	filled := strings.NewReplacer(p.Fill...).Replace(block)
	require.NotContains(p.t, filled, ".example.com", "a test must reach no host but its own")

	command := exec.CommandContext(p.t.Context(), "sh", "-ec", p.Functions+"\n"+filled)
	path := []string{filepath.Join(p.Dir, "bin"), filepath.Join(Root(), "bin"), Kubernetes(""), os.Getenv("PATH")}
	command.Env = append([]string{"HOME=" + p.Dir, "PATH=" + strings.Join(path, ":"), "REPOSITORY=" + Root()}, p.Env...)
	var output strings.Builder
	command.Dir, command.Stdout, command.Stderr = p.Dir, &output, &output
	require.NoError(p.t, command.Start())
	ended := make(chan error, 1)
	go func() { ended <- command.Wait() }()
	for {
		select {
		case err := <-ended:
			require.NoError(p.t, err, "%s\n%s", block, &output)
			return output.String()
		case <-time.After(100 * time.Millisecond):
			play()
		}
	}
}
