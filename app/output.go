package app

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"
	"gopkg.in/yaml.v3"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// format is the value of --output.
type format string

const (
	textOutput format = "table"
	wideOutput format = "wide"
	jsonOutput format = "json"
	yamlOutput format = "yaml"
)

var formats = []string{string(textOutput), string(wideOutput), string(jsonOutput), string(yamlOutput)}

func (f *format) addTo(command *cobra.Command) {
	*f = textOutput
	command.Flags().VarP(f, "output", "o", "table, wide, json or yaml")
	complete := cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp)
	utilruntime.Must(command.RegisterFlagCompletionFunc("output", complete))
}

func (f *format) isForPrograms() bool { return *f == jsonOutput || *f == yamlOutput }

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if !slices.Contains(formats, value) {
		return errors.New("write table, wide, json or yaml")
	}
	*f = format(value)
	return nil
}

// printObject prints JSON, or the same fields as YAML.
func printObject[T any](out io.Writer, as format, value T) error {
	if as == jsonOutput {
		return printJSON(out, value)
	}
	var asJSON bytes.Buffer
	var document yaml.Node
	if err := cmp.Or(printJSON(&asJSON, value), yaml.Unmarshal(asJSON.Bytes(), &document)); err != nil {
		return err
	}
	useBlockStyle(&document)
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	return encoder.Encode(&document)
}

// useBlockStyle leaves JSON's quotes on the values, so that text stays text to every YAML parser.
func useBlockStyle(node *yaml.Node) {
	node.Style &^= yaml.FlowStyle
	for i, child := range node.Content {
		if isKey := node.Kind == yaml.MappingNode && i%2 == 0; isKey {
			child.Style = 0
		}
		useBlockStyle(child)
	}
}

// printJSON prints indented JSON. It escapes the control characters that JSON allows, as a terminal would obey them.
func printJSON[T any](out io.Writer, value T) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(out, escape(text.String(), func(r rune) string {
		if r == '\n' || r > 0xffff {
			return string(r)
		}
		return fmt.Sprintf(`\u%04x`, r)
	}))
	return err
}

// printable makes text from guests and users safe for a terminal.
func printable(text string) string {
	return escape(text, func(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") })
}

func escape(text string, spell func(rune) string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(spell(r))
		}
	}
	return safe.String()
}

// printSection prints a title and its lines, or nothing if there are no lines.
func printSection(out io.Writer, title string, lines []string) {
	if len(lines) > 0 {
		fmt.Fprintf(out, "\n%s:\n", printable(title))
	}
	for _, line := range lines {
		fmt.Fprintf(out, "  %s\n", printable(line))
	}
}

func printTable(out io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(printable(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// dropColumns removes the columns with these headings.
func dropColumns(rows [][]string, headings ...string) {
	for _, heading := range headings {
		column := slices.Index(rows[0], heading)
		for i := range rows {
			rows[i] = slices.Delete(rows[i], column, column+1)
		}
	}
}
