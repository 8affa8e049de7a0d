package cloudconfig

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"gopkg.in/yaml.v3"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/hyperccm/hyperccm/core"
)

// Document is a value that holds another file. It may be written as text or as
// a nested section.
type Document string

// Ignored is the type of a key that is known and has no effect.
type Ignored struct{}

// Present is the type of a key whose value may have any shape, and is never read.
// It is true if the value is neither empty nor false.
type Present bool

// IgnoredKeys is the type of a field, tagged `yaml:"*"`, that lists further keys
// with no effect. They match in any case, and may hold `*`.
type IgnoredKeys []string

const (
	ignoredKeysTag = "*"
	inlineTag      = ",inline"
)

// common holds the keys that are valid in every dialect.
type common struct {
	Provider Ignored            `yaml:"provider" doc:"The driver. If absent, the shape of the file decides."`
	Nodes    *core.NodeSettings `yaml:"nodes"`
	Command  Command            `yaml:",inline"`
}

// Command holds the keys that are about the process, and not about one backend.
// A flag overrides the key that it is named after.
type Command struct {
	ClusterName          string `yaml:"clusterName" doc:"Stands in for --cluster-name."`
	DisableVMIController bool   `yaml:"disableVMIController" doc:"Stands in for --disable-vmi-controller."`
	ShowFullHelpOnError  bool   `yaml:"showFullHelpOnError" doc:"Stands in for --show-full-help-on-error."`
	Strict               bool   `yaml:"strict" doc:"Any unknown key stops start-up, instead of giving a warning."`
}

// Decode is described at config.Decode.
func Decode[Settings any](f *File, settings *Settings, nodes *core.NodeSettings) error {
	if err := checkTarget(reflect.ValueOf(settings), nodes); err != nil {
		err = fmt.Errorf("the driver has a bug, as config.Decode cannot fill its settings: %w", err)
		f.Errorf("", "%v", err)
		return err
	}
	f.fill(reflect.ValueOf(settings).Elem(), nodes)
	return nil
}

// DecodeAnyCase is Decode for a dialect whose keys match in any case.
func DecodeAnyCase[Settings any](f *File, settings *Settings, nodes *core.NodeSettings) {
	f.anyCase = true
	_ = Decode(f, settings, nodes) // The file has the error too.
}

func (f *File) fill(settings reflect.Value, nodes *core.NodeSettings) {
	f.settings = settings
	shared := common{Nodes: nodes, Command: f.command}
	fields := fieldsOf(settings)
	f.driverNodeKeys = fields["nodes"]
	maps.Copy(fields, fieldsOf(reflect.ValueOf(&shared).Elem()))
	if f.isBlock {
		fields["name"] = reflect.ValueOf(&Ignored{}).Elem()
	}
	if f.defaults != nil && !isNull(f.defaults) {
		// Mistakes in the defaults have been reported once, for the whole file, so these findings are dropped.
		quiet := File{lines: f.lines, anyCase: true}
		quiet.decode(f.defaults, "nodes", reflect.ValueOf(nodes).Elem())
	}
	f.decodeFields(f.root, "", fields)
	f.command = shared.Command
	trimSpaces(settings)
	trimSpaces(reflect.ValueOf(nodes).Elem())
	trimSpaces(reflect.ValueOf(&f.command).Elem())
	for key := range nodes.Annotations {
		if len(content.IsLabelKey(strings.ToLower(key))) > 0 || key == "hyperccm.io/vm" {
			f.Errorf(join("nodes.annotations", key),
				"this cannot be set; write an annotation's name, such as example.com/team")
		}
	}
}

// trimSpaces removes the spaces around names and keywords, where they are always a slip.
// In a secret they may be meant.
func trimSpaces(value reflect.Value) {
	switch value.Kind() {
	case reflect.String:
		// A default may be a list that several backends share, so nothing is written without need.
		trimmed := strings.TrimSpace(value.String())
		if trimmed != value.String() && value.CanSet() && value.Type() != reflect.TypeFor[Document]() {
			value.SetString(trimmed)
		}
	case reflect.Slice:
		for _, item := range value.Seq2() {
			trimSpaces(item)
		}
	case reflect.Pointer:
		trimSpaces(value.Elem())
	case reflect.Map:
		for _, item := range value.Seq2() {
			trimSpaces(item)
		}
	case reflect.Struct:
		for field, inner := range value.Fields() {
			// A string with no `doc` tag is never shown, so nothing says that it is no secret.
			isUndocumented := field.Tag.Get("doc") == "" && inner.Kind() == reflect.String
			mayBeSecret := field.Tag.Get("secret") == "always" || isUndocumented
			if keyOf(field) != "" && !mayBeSecret {
				trimSpaces(inner)
			}
		}
	default:
	}
}

// Whole returns the whole file as a Document.
func (f *File) Whole() Document {
	var whole Document
	f.decode(f.root, "", reflect.ValueOf(&whole).Elem())
	return whole
}

// keyOf returns the key that fills a field, or "" if none does.
func keyOf(field reflect.StructField) string {
	if key := field.Tag.Get("yaml"); key != "-" {
		return key
	}
	return ""
}

func fieldsOf(section reflect.Value) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	for field, value := range section.Fields() {
		if key := keyOf(field); key == inlineTag {
			maps.Copy(fields, fieldsOf(value))
		} else if key != "" {
			fields[key] = value
		}
	}
	return fields
}

func (f *File) decodeFields(mapping *yaml.Node, path string, fields map[string]reflect.Value) {
	if path == "nodes" && f.driverNodeKeys.Kind() == reflect.Struct {
		maps.Copy(fields, fieldsOf(f.driverNodeKeys))
	}
	for _, p := range f.distinctPairs(mapping, path) {
		name := f.nameAmong(fields, p.key)
		key := join(path, name)
		field, known := fields[name]
		known = known || ignores(fields, p.key)
		if !known {
			f.noteUnknown(p, path, fields)
		} else if field.IsValid() && !isNull(p.value) {
			f.lines[key] = p.line
			f.decode(p.value, key, field)
		}
	}
}

// nameAmong returns a key as the settings spell it.
func (f *File) nameAmong(fields map[string]reflect.Value, key string) string {
	for name := range fields {
		if f.anyCase && strings.EqualFold(name, key) || f.isINI && iniName(name) == iniName(key) {
			return name
		}
	}
	return key
}

// ignores reports whether a key fits one of the patterns of an IgnoredKeys field.
func ignores(fields map[string]reflect.Value, key string) bool {
	field, ok := fields[ignoredKeysTag]
	return ok && slices.ContainsFunc(field.Interface().(IgnoredKeys), func(pattern string) bool {
		fits, _ := filepath.Match(strings.ToLower(pattern), strings.ToLower(key))
		return fits
	})
}

// distinctPairs returns the first entry of each key in a mapping. A repeated key is an error, because parsers
// disagree on which entry wins.
func (f *File) distinctPairs(mapping *yaml.Node, path string) []pair {
	first := map[string]int{}
	return slices.DeleteFunc(pairs(mapping), func(p pair) bool {
		name := p.key
		if f.anyCase && path == "" {
			name = strings.ToLower(name)
		}
		line, repeated := first[name]
		if !repeated {
			first[name] = p.line
		} else if !p.merged {
			f.errors = append(f.errors, finding{line: p.line, key: join(path, p.key),
				message: fmt.Sprintf("also set on line %d; keep one", line)})
		}
		return repeated
	})
}

func (f *File) decode(node *yaml.Node, key string, into reflect.Value) {
	if err := f.decodeValue(node, key, into); err != nil {
		f.Errorf(key, "%v", err)
	}
}

func (f *File) decodeValue(node *yaml.Node, key string, into reflect.Value) error {
	switch target := into.Addr().Interface().(type) {
	case *Ignored, *IgnoredKeys:
		return nil
	case *Present:
		*target = Present(len(node.Content) > 0 || node.Value != "" && !strings.EqualFold(node.Value, "false"))
		return nil
	case *Document:
		return decodeDocument(node, target)
	case encoding.TextUnmarshaler:
		return decodeScalar(node, into)
	}

	switch into.Kind() {
	case reflect.Pointer:
		if into.IsNil() {
			into.Set(reflect.New(into.Type().Elem()))
		}
		return f.decodeValue(node, key, into.Elem())
	case reflect.Slice:
		f.decodeList(node, key, into)
	case reflect.Struct, reflect.Map:
		if node.Kind != yaml.MappingNode {
			return fmt.Errorf("this is %s; write a section of `key: value` lines, indented below it", kindOf(node))
		}
		if into.Kind() == reflect.Map {
			f.decodeMap(node, key, into)
		} else {
			f.decodeFields(node, key, fieldsOf(into))
		}
	default:
		return decodeScalar(node, into)
	}
	return nil
}

// decodeList takes a lone value as a list of one.
func (f *File) decodeList(node *yaml.Node, key string, into reflect.Value) {
	items := node.Content
	if node.Kind != yaml.SequenceNode {
		items = []*yaml.Node{node}
	}
	into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	for i, item := range items {
		itemKey := fmt.Sprintf("%s[%d]", key, i)
		f.lines[itemKey] = item.Line
		f.decode(resolve(item), itemKey, into.Index(i))
	}
}

func (f *File) decodeMap(node *yaml.Node, key string, into reflect.Value) {
	into.Set(reflect.MakeMap(into.Type()))
	for _, p := range f.distinctPairs(node, key) {
		entryKey, value := join(key, p.key), reflect.New(into.Type().Elem()).Elem()
		f.lines[entryKey] = p.line
		f.decode(p.value, entryKey, value)
		into.SetMapIndex(reflect.ValueOf(p.key), value)
	}
}

func decodeDocument(node *yaml.Node, into *Document) error {
	if node.Kind == yaml.ScalarNode {
		*into = Document(node.Value)
		return nil
	}
	text, err := yaml.Marshal(node)
	if err != nil {
		return errors.New("this cannot be read as a document; write it as text, after `|`")
	}
	*into = Document(text)
	return nil
}

// decodeScalar goes by the text and not by YAML's guess at its type, so quotes
// make no difference and a namespace called 2024 or "no" stays a name.
func decodeScalar(node *yaml.Node, into reflect.Value) error {
	if node.Kind != yaml.ScalarNode {
		return fmt.Errorf("this is %s; write a single value", kindOf(node))
	}
	text := strings.TrimSpace(node.Value)
	switch target := into.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	case *time.Duration:
		duration, err := time.ParseDuration(text)
		if err != nil || duration < 0 {
			return errors.New("not a duration; write one with its unit, such as 10s or 2m")
		}
		*target = duration
	case *bool:
		switch strings.ToLower(text) {
		case "true", "yes", "on", "y", "1":
			*target = true
		case "false", "no", "off", "n", "0":
			*target = false
		default:
			return errors.New("write true or false")
		}
	case *int:
		// JSON has one kind of number, so programs write 250 as 250.0 too.
		number, err := strconv.ParseFloat(text, 64)
		if err != nil || number != math.Trunc(number) || math.Abs(number) >= 1<<53 {
			return errors.New("write a whole number")
		}
		*target = int(number)
	case *float64:
		number, err := strconv.ParseFloat(text, 64)
		if err != nil || !(number >= 0) {
			return errors.New("write a number, such as 0.5")
		}
		*target = number
	default:
		into.SetString(node.Value)
	}
	return nil
}
