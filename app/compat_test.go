package app

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core/provider"
)

var update = flag.Bool("update", false, "add today's names to the lists of released ones")

// TestReleasedNamesStay fails if a name that users may depend on is gone. The end-to-end
// tests check the names of metrics and queues, which only a running process has.
func TestReleasedNamesStay(t *testing.T) {
	for file, current := range map[string][]string{
		"flags.txt":        flagNames(t),
		"config-keys.txt":  configKeys(t),
		"chart-values.txt": chartValues(t),
		"json-fields.txt":  jsonFields(),
	} {
		path := filepath.Join("..", "compat", file)
		if assertNoneIsGone(t, path, current) && *update {
			names := sets.List(sets.New(current...))
			require.NoError(t, os.WriteFile(path, []byte(strings.Join(names, "\n")+"\n"), 0o600))
		}
	}
	assertNoneIsGone(t, "../compat/reasons.txt", stringLiterals(t, "app", "core", "drivers"))
}

func assertNoneIsGone(t *testing.T, list string, current []string) bool {
	text, err := os.ReadFile(list)
	require.NoError(t, err)
	released := sets.New(strings.Split(strings.TrimSpace(string(text)), "\n")...)
	return assert.Empty(t, sets.List(released.Delete(current...)), "these names of %s are gone", list)
}

func flagNames(t *testing.T) []string {
	root, err := newCommand("hyperccm", nil)
	require.NoError(t, err)
	return commandNames(root)
}

func commandNames(command *cobra.Command) []string {
	names := []string{command.CommandPath()}
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		names = append(names, command.CommandPath()+" --"+flag.Name)
		if flag.Shorthand != "" {
			names = append(names, command.CommandPath()+" -"+flag.Shorthand)
		}
	})
	for _, subcommand := range command.Commands() {
		names = append(names, commandNames(subcommand)...)
	}
	return names
}

// configKeys reads the page of keys, which TestGeneratedDocs holds to the Go types.
func configKeys(t *testing.T) (keys []string) {
	page, err := os.ReadFile("../docs/keys.md")
	require.NoError(t, err)
	row := regexp.MustCompile("(?m)^\\| `(.+?)` \\| (\\w+) ")
	for section := range strings.SplitSeq(string(page), "\n## ") {
		title, _, _ := strings.Cut(section, "\n")
		for _, cells := range row.FindAllStringSubmatch(section, -1) {
			keys = append(keys, fmt.Sprintf("%s: %s (%s)", title, cells[1], cells[2]))
		}
	}
	return keys
}

func chartValues(t *testing.T) []string {
	text, err := os.ReadFile("../charts/hyperccm/values.yaml")
	require.NoError(t, err)
	var document yaml.Node
	require.NoError(t, yaml.Unmarshal(text, &document))
	return yamlPaths(document.Content[0], "")
}

func yamlPaths(node *yaml.Node, prefix string) (paths []string) {
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		path := prefix + node.Content[i].Value
		paths = append(append(paths, path), yamlPaths(node.Content[i+1], path+".")...)
	}
	return paths
}

// stringLiterals returns the CamelCase strings in the product's code, among which are all reasons.
func stringLiterals(t *testing.T, folders ...string) (literals []string) {
	camelCase := regexp.MustCompile(`^"[A-Z][A-Za-z]+"$`)
	collect := func(node ast.Node) bool {
		if literal, ok := node.(*ast.BasicLit); ok && camelCase.MatchString(literal.Value) {
			text, _ := strconv.Unquote(literal.Value)
			literals = append(literals, text)
		}
		return true
	}
	visit := func(path string, _ fs.DirEntry, err error) error {
		isSource := strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go")
		if err != nil || !isSource || strings.HasSuffix(filepath.Dir(path), "sim") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err == nil {
			ast.Inspect(file, collect)
		}
		return err
	}
	for _, folder := range folders {
		require.NoError(t, filepath.WalkDir(filepath.Join("..", folder), visit))
	}
	return literals
}

func jsonFields() []string {
	fields := jsonPaths(reflect.TypeFor[checkResult](), "check: ")
	fields = append(fields, jsonPaths(reflect.TypeFor[provider.NodeReport](), "nodes: nodes.")...)
	fields = append(fields, jsonPaths(reflect.TypeFor[provider.HostReport](), "hosts: hosts.")...)
	fields = append(fields, jsonPaths(reflect.TypeFor[provider.ServiceSurvey](), "services: ")...)
	return append(fields, jsonPaths(reflect.TypeFor[versionInfo](), "version: ")...)
}

func jsonPaths(kind reflect.Type, prefix string) (paths []string) {
	if kind.Kind() == reflect.Slice {
		kind = kind.Elem()
	}
	if kind.Kind() != reflect.Struct {
		return nil
	}
	for field := range kind.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "" && name != "-" {
			paths = append(paths, fmt.Sprintf("%s%s (%s)", prefix, name, field.Type.Kind()))
			paths = append(paths, jsonPaths(field.Type, prefix+name+".")...)
		}
	}
	return paths
}
