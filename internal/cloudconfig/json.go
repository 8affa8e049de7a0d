package cloudconfig

import (
	"encoding/json"
	"fmt"
	"strings"

	"gopkg.in/yaml.v3"
)

// jsonReader turns the tokens of a valid JSON text into the nodes that YAML would give, each with its line.
// YAML's own parser does not know all of JSON's escapes.
type jsonReader struct {
	text    string
	decoder *json.Decoder
	// line is that of the last token, which ends at offset.
	line   int
	offset int64
}

func parseJSON(text string) *yaml.Node {
	r := jsonReader{text: text, decoder: json.NewDecoder(strings.NewReader(text)), line: 1}
	r.decoder.UseNumber()
	return r.value()
}

func (r *jsonReader) token() json.Token {
	token, _ := r.decoder.Token() // The text is valid.
	r.line += strings.Count(r.text[r.offset:r.decoder.InputOffset()], "\n")
	r.offset = r.decoder.InputOffset()
	return token
}

func (r *jsonReader) value() *yaml.Node {
	token := r.token()
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch token := token.(type) {
	case json.Delim:
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for r.decoder.More() {
			node.Content = append(node.Content, r.value())
		}
		r.token()
	case string:
		node.Value, node.Style = token, yaml.DoubleQuotedStyle
	case nil:
		node.Value = "null"
	default:
		node.Value = fmt.Sprint(token)
	}
	return node
}
