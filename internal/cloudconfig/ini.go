package cloudconfig

import (
	"regexp"
	"slices"
	"strings"

	"gopkg.in/gcfg.v1/scanner"
	"gopkg.in/gcfg.v1/token"
	"gopkg.in/yaml.v3"
)

var (
	// iniStart fits a file whose first line, but for comments, opens a section.
	iniStart = regexp.MustCompile(`^(\s*[;#].*\n)*\s*\[[ \t]*[A-Za-z][A-Za-z0-9-]*[ \t]*["\]]`)
	// The scanner has checked the quotes and the escapes of a value, but leaves them in.
	iniUnquote = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\n`, "\n", `\t`, "\t", "\\\n", "", `"`, "")
)

// iniName is the same for each way in which an INI file can spell a key.
func iniName(key string) string { return strings.ToLower(strings.ReplaceAll(key, "-", "")) }

// iniReader turns the lines of an INI file into the nodes that YAML would give, each with its line.
// gcfg's own reader fills only structs, and says of no value where it stood.
type iniReader struct {
	root, section *yaml.Node
	// entries finds an earlier key or section of the same name. As in gcfg, a later one overrides or extends it.
	entries map[iniEntry]*yaml.Node
}

type iniEntry struct {
	in   *yaml.Node
	name string
}

func parseINI(text string) (*yaml.Node, *finding) {
	r := iniReader{root: &yaml.Node{Kind: yaml.MappingNode, Line: 1}, entries: map[iniEntry]*yaml.Node{}}
	file := token.NewFileSet().AddFile("", 1, len(text)+1)
	var tokens scanner.Scanner
	tokens.Init(file, []byte(text+"\n"), nil, 0)
	for {
		var kinds []token.Token
		var words []string
		at, kind, word := tokens.Scan()
		line := file.Line(at)
		for ; kind != token.EOL && kind != token.EOF; _, kind, word = tokens.Scan() {
			kinds, words = append(kinds, kind), append(words, word)
		}
		// The scanner's own errors may quote a character of a password.
		if tokens.ErrorCount > 0 || !r.addLine(line, kinds, words) {
			return nil, &finding{line: line, message: `invalid INI: write [Section], [Section "name"] or ` +
				`key = "value", with \\ for a backslash and \" for a quote`}
		}
		if kind == token.EOF {
			return r.root, checkSize(r.root)
		}
	}
}

// addLine reports whether the tokens make a line of an INI file.
func (r *iniReader) addLine(line int, kinds []token.Token, words []string) bool {
	is := func(shape ...token.Token) bool { return slices.Equal(kinds, shape) }
	switch {
	case is():
	case is(token.LBRACK, token.IDENT, token.RBRACK):
		r.section = r.entry(r.root, iniName(words[1]), words[1], line)
	case is(token.LBRACK, token.IDENT, token.STRING, token.RBRACK):
		name := iniUnquote.Replace(words[2])
		r.section = r.entry(r.entry(r.root, iniName(words[1]), words[1], line), `"`+name, name, line)
	case is(token.IDENT):
		r.set(words[0], "true", line)
	case is(token.IDENT, token.ASSIGN, token.STRING):
		r.set(words[0], iniUnquote.Replace(words[2]), line)
	default:
		return false
	}
	return true
}

// entry returns the value of a mapping's key, which it adds as an empty section if no key has that identity yet.
func (r *iniReader) entry(in *yaml.Node, identity, key string, line int) *yaml.Node {
	value := r.entries[iniEntry{in, identity}]
	if value == nil {
		value = &yaml.Node{Kind: yaml.MappingNode, Line: line}
		in.Content = append(in.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: key, Line: line}, value)
		r.entries[iniEntry{in, identity}] = value
	}
	return value
}

// set takes an empty value for none.
func (r *iniReader) set(key, text string, line int) {
	value := yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text, Line: line}
	if text == "" {
		value.Tag = "!!null"
	}
	*r.entry(r.section, iniName(key), key, line) = value
}
