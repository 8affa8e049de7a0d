package cloudconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"gopkg.in/yaml.v3"
)

// Text returns a file's content as UTF-8 with Unix line ends, however an editor
// or a shell saved it.
func Text(data []byte) string {
	if decoded, _, err := transform.Bytes(textunicode.BOMOverride(transform.Nop), data); err == nil {
		data = decoded
	}
	data = bytes.TrimRight(data, "\x00\x1a") // These are padding, and the end-of-file mark of DOS.
	text := lineEnds.Replace(string(data))
	// Text copied from a web page has no-break spaces, which YAML would silently
	// take as part of a key. Those inside a value stay.
	if !strings.Contains(text, "\u00a0") {
		return text
	}
	return beforeValue.ReplaceAllStringFunc(text, func(start string) string {
		return strings.ReplaceAll(start, "\u00a0", " ")
	})
}

var (
	lineEnds    = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\ufeff", "")
	beforeValue = regexp.MustCompile(`(?m)^[ \x{a0}-]*([\w"./-]+:[ \x{a0}]*)?`)
	yamlError   = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)$`)
)

// parseDocument returns the top-level mapping of the file's one document.
func (f *File) parseDocument(data []byte, drivers Drivers) (*yaml.Node, *finding) {
	text := Text(data)
	f.isINI = iniStart.MatchString(text)
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if start := strings.TrimSpace(line); strings.HasPrefix(start, "#") || f.isINI && strings.HasPrefix(start, ";") {
			// A comment in a legacy encoding changes nothing.
			lines[i] = strings.ToValidUTF8(line, "?")
		} else if !utf8.ValidString(line) || strings.ContainsFunc(line, isControl) {
			const message = "this is not UTF-8 text; save the file as UTF-8, without control characters"
			return nil, &finding{line: i + 1, message: message}
		}
	}

	if f.isINI {
		return parseINI(strings.Join(lines, "\n"))
	}
	if comment := findJSONComment(lines); comment != nil {
		return nil, comment
	}
	documents, err := parseAll(lines)
	switch {
	case err != nil:
		return nil, syntaxFinding(lines, err)
	case len(documents) == 0 || documents[0].Kind == yaml.MappingNode && len(documents[0].Content) == 0:
		return nil, explainEmpty(drivers)
	case len(documents) > 1:
		const message = "a second YAML document begins here; a cloud-config is one, so remove the `---` before it"
		return nil, &finding{line: documents[1].Line, message: message}
	case documents[0].Kind != yaml.MappingNode:
		message := "the cloud-config is " + kindOf(documents[0]) + ", not `key: value` lines; " +
			"put a space after each colon, and decode the file if it is base64"
		return nil, &finding{line: documents[0].Line, message: message}
	}
	return documents[0], checkSize(documents[0])
}

func isControl(r rune) bool { return unicode.IsControl(r) && r != '\t' }

// parseAll returns the documents that are not empty.
func parseAll(lines []string) ([]*yaml.Node, error) {
	text := strings.Join(lines, "\n")
	if json.Valid([]byte(text)) {
		return slices.DeleteFunc([]*yaml.Node{parseJSON(text)}, isNull), nil
	}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	var documents []*yaml.Node
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && !isNull(document.Content[0]) {
			documents = append(documents, document.Content[0])
		}
	}
}

func syntaxFinding(lines []string, err error) *finding {
	cause := err.Error()
	reported := 0
	if parts := yamlError.FindStringSubmatch(cause); parts != nil {
		reported, _ = strconv.Atoi(parts[1])
		cause = parts[2]
	}
	line := faultyLine(lines, reported, err)
	switch text := lines[line-1]; {
	case strings.HasPrefix(cause, "unknown anchor"): // The parser would quote the value.
		cause = "a value begins with `*`; put it in quotes"
	case strings.HasPrefix(text, "```"):
		cause = "this is a Markdown fence; remove it, and the one that closes it"
	case strings.HasPrefix(strings.TrimLeft(text, " "), "\t"):
		cause = "the line is indented with a tab; use spaces"
	default:
		cause += "; check the indentation, colons and quotes here and just above"
	}
	return &finding{line: line, message: "invalid YAML: " + cause}
}

// faultyLine returns the last line of the shortest beginning of the file that
// fails as the whole does. The parser itself names the line where the enclosing
// block began, or none.
func faultyLine(lines []string, reported int, whole error) int {
	candidates := make([]int, 0, len(lines))
	for n := min(max(reported, 1), len(lines)); n <= len(lines); n++ {
		candidates = append(candidates, n)
	}
	i, _ := slices.BinarySearchFunc(candidates, whole.Error(), func(n int, want string) int {
		if _, err := parseAll(lines[:n]); err != nil && err.Error() == want {
			return 0
		}
		return -1
	})
	return candidates[min(i, len(candidates)-1)]
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

func kindOf(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "a section"
	case yaml.SequenceNode:
		return "a list"
	default:
		return "a single value"
	}
}
