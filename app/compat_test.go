package app

import (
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

	"github.com/hyperccm/hyperccm/core/provider"
)

// TestReleasedNamesStay fails if a name that users may depend on is gone. The end-to-end
// tests check the names of metrics and queues, which only a running process has.
func TestReleasedNamesStay(t *testing.T) {
	for file, current := range map[string][]string{
		"flags.txt":        flagNames(t),
		"config-keys.txt":  configKeys(t),
		"chart-values.txt": chartValues(t),
		"reasons.txt":      stringLiterals(t, "core", "drivers", "internal"),
		"json-fields.txt":  jsonFields(),
	} {
		text, err := os.ReadFile(filepath.Join("..", "compat", file))
		require.NoError(t, err)
		released := strings.Split(strings.TrimSpace(string(text)), "\n")
		for _, name := range released {
			assert.Contains(t, current, name, "compat/%s", file)
		}
	}
}

func flagNames(t *testing.T) (names []string) {
	root, err := newCommand("hyperccm", nil)
	require.NoError(t, err)
	for _, command := range append([]*cobra.Command{root}, root.Commands()...) {
		names = append(names, command.CommandPath())
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			names = append(names, command.CommandPath()+" --"+flag.Name)
			if flag.Shorthand != "" {
				names = append(names, command.CommandPath()+" -"+flag.Shorthand)
			}
		})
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
	for _, folder := range folders {
		require.NoError(t, filepath.WalkDir(filepath.Join("..", folder), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasSuffix(filepath.Dir(path), "sim") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
			if err == nil {
				ast.Inspect(file, collect)
			}
			return err
		}))
	}
	return literals
}

func jsonFields() []string {
	fields := jsonPaths(reflect.TypeFor[checkResult](), "check: ")
	fields = append(fields, jsonPaths(reflect.TypeFor[provider.Report](), "nodes: nodes.")...)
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
