package cloudconfig

import (
	"fmt"
	"strings"

	"gopkg.in/yaml.v3"
)

const (
	// maxValues and maxSize bound a document with all its aliases expanded.
	maxValues   = 200_000
	maxBackends = 100
)

// CheckExpansion refuses a YAML document that its aliases would make too large to decode. It is for
// a file that the cloud-config holds or names. Text that is not YAML is left to that file's own parser.
func CheckExpansion(text string) error {
	var document yaml.Node
	_ = yaml.NewDecoder(strings.NewReader(text)).Decode(&document)
	return expansions{}.of(&document).check()
}

// expansion is the size of a YAML node with its aliases expanded.
// It counts in floats, because nested aliases can overflow any integer.
type expansion struct{ values, bytes float64 }

// expansions remembers the size of each anchor, so that working one out takes no longer than reading the text.
type expansions map[*yaml.Node]expansion

func (known expansions) of(node *yaml.Node) expansion {
	node = resolve(node)
	if size, seen := known[node]; seen || node == nil {
		return size
	}
	size := expansion{values: 1, bytes: float64(len(node.Value))}
	if node.Anchor != "" {
		known[node] = size // An anchor may hold an alias of itself, which no decoder follows.
	}
	for _, child := range node.Content {
		size = size.plus(known.of(child), 1)
	}
	if node.Anchor != "" {
		known[node] = size
	}
	return size
}

func (e expansion) plus(other expansion, times int) expansion {
	return expansion{e.values + other.values*float64(times), e.bytes + other.bytes*float64(times)}
}

func (e expansion) check() error {
	const counting = "counting each use of an anchor, and the defaults once for each backend, "
	switch {
	case e.values > maxValues:
		return fmt.Errorf(counting+"it has %.12g values, and the limit is %d; %s", e.values, maxValues, checkTheFile)
	case e.bytes > maxSize:
		mebibytes := e.bytes / (1 << 20)
		return fmt.Errorf(counting+"it has %.4g MiB, and the limit is %d MiB; %s", mebibytes, maxSize>>20, checkTheFile)
	}
	return nil
}

// checkSize is CheckExpansion for a cloud-config, whose top-level `nodes` is decoded again for each backend.
func checkSize(root *yaml.Node) *finding {
	known := expansions{}
	size := known.of(root)
	if err := size.check(); err != nil {
		return &finding{message: err.Error()}
	}
	if list := lookup(root, "backends"); list.value != nil {
		backends := len(list.value.Content)
		if backends > maxBackends {
			message := fmt.Sprintf("there are %d, and the limit is %d", backends, maxBackends)
			return &finding{line: list.line, key: "backends", message: message}
		}
		size = size.plus(known.of(lookup(root, "nodes").value), backends)
	}
	if err := size.check(); err != nil {
		return &finding{message: err.Error()}
	}
	return nil
}
