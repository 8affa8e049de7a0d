package cloudconfig

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
)

type testSettings struct {
	Kubeconfig Document          `yaml:"kubeconfig"`
	Namespace  string            `yaml:"namespace"`
	Retries    int               `yaml:"retries"`
	Labels     map[string]string `yaml:"labels"`
}

func openTestSettings(file *File, _ core.Instrument) (core.Backend, error) {
	nodes := core.DefaultNodeSettings()
	err := Decode(file, &testSettings{}, &nodes)
	return core.Backend{Nodes: nodes}, err
}

// testOpener has a driver that reads another CCM's dialect, and one with a format of its own.
var testOpener = Opener{
	Drivers: Drivers{
		"borrowed": {Open: openTestSettings, Dialect: Dialect{Keys: []string{"namespace"}}},
		"own":      {Open: openTestSettings},
	},
	Instrument: func(string) core.Instrument { return nil },
}

func decode(text string) (settings testSettings, nodes core.NodeSettings, warnings []string, err error) {
	file, err := Parse("f", []byte(text), nil)
	if err != nil {
		return settings, nodes, nil, err
	}
	nodes = core.DefaultNodeSettings()
	if err := Decode(file, &settings, &nodes); err != nil {
		return settings, nodes, nil, err
	}
	return settings, nodes, file.Warnings(), file.Err()
}

const plain = `kubeconfig: |
  a: b
namespace: 2024
nodes:
  delete: false
  confirmAfter: 1m
  matchBy:
    - uuid
`

func utf16Of(text string, bigEndian bool) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		if bigEndian {
			unit = unit<<8 | unit>>8
		}
		data = append(data, byte(unit), byte(unit>>8))
	}
	return string(data)
}

func TestHowAFileWasSavedMakesNoDifference(t *testing.T) {
	crlf := strings.ReplaceAll(plain, "\n", "\r\n")
	wantNodes := core.DefaultNodeSettings()
	wantNodes.Delete = false
	wantNodes.ConfirmAfter = time.Minute
	wantNodes.MatchBy = []core.Rule{core.ByUUID}

	for name, text := range map[string]string{
		"plain":            plain,
		"BOM":              "\ufeff" + plain,
		"two BOMs":         "\ufeff\ufeff" + plain,
		"CRLF":             crlf,
		"CRLF twice":       strings.ReplaceAll(crlf, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(plain, "\n", "\r"),
		"UTF-16LE":         utf16Of(crlf, false),
		"UTF-16BE":         utf16Of(plain, true),
		"markers":          "%YAML 1.1\n---\n" + plain + "...\n",
		"empty documents":  "---\n# Source: chart\n---\n" + plain + "---\n",
		"Latin-1 comment":  "# Z\xfcrich\n" + plain,
		"no final newline": strings.TrimSpace(plain),
		"DOS end of file":  crlf + "\x1a",
		"indented":         "  " + strings.ReplaceAll(plain, "\n", "\n  "),
		"no-break spaces":  strings.ReplaceAll(plain, " ", "\u00a0"),
		"other spellings": "kubeconfig: {a: b}\nnamespace: '2024' # quoted\nretries:\n" +
			"nodes: {delete: \"No\", confirmAfter: 60s, matchBy: UUID}",
		"merged": "kubeconfig:\n  a: b\n<<: {namespace: 2024}\n" +
			"nodes:\n  <<: [{delete: true, confirmAfter: 1m}]\n  delete: off\n  matchBy: [uuid]",
		"JSON": "{\n\t\"kubeconfig\": \"a: b\\n\",\n\t\"namespace\": \"2024\",\n" +
			"\t\"nodes\": {\"delete\": false, \"confirmAfter\": \"1m\", \"matchBy\": [\"uuid\"],},\n}",
	} {
		t.Run(name, func(t *testing.T) {
			settings, nodes, warnings, err := decode(text)
			require.NoError(t, err)
			assert.Empty(t, warnings)
			assert.YAMLEq(t, "a: b", string(settings.Kubeconfig))
			assert.Equal(t, "2024", settings.Namespace)
			assert.Equal(t, wantNodes, nodes)
		})
	}
}

func TestJSONIsReadAsJSON(t *testing.T) {
	settings, _, warnings, err := decode(`{
		"namespace"
		: "a\/b \ud83d\ude00 \u00e9\t\"", "retries": 250.0,
		"labels": {"<<": "null", "example.com\/a": true},
		"kubeconfig": {"server": "https:\/\/a", "port": 1, "name": "1", "none": null},
		"nodse": []}`)
	require.NoError(t, err)
	assert.Equal(t, "a/b \U0001F600 \u00e9\t\"", settings.Namespace)
	assert.Equal(t, 250, settings.Retries)
	assert.Equal(t, map[string]string{"example.com/a": "true", "<<": "null"}, settings.Labels)
	assert.YAMLEq(t, `{server: "https://a", port: 1, name: "1", none: null}`, string(settings.Kubeconfig))
	assert.Equal(t, []string{`f:6: nodse: unknown key, ignored; the nearest known key is "nodes"`}, warnings)

	for text, want := range map[string]string{
		`{"retries": 2.5}`:                    "f:1: retries: write a whole number",
		`{"retries": 1e99}`:                   "f:1: retries: write a whole number",
		"{\"retries\": 1,\n\"retries\": 2.0}": "f:2: retries: also set on line 1",
		"null":                                "f: the cloud-config is empty",
	} {
		_, _, _, err := decode(text)
		assert.ErrorContains(t, err, want)
	}
}

func TestErrorsNameTheLineAndNeverTheValue(t *testing.T) {
	for text, want := range map[string]string{
		"":                                      "f: the cloud-config is empty",
		"---\n# comment\n":                      "f: the cloud-config is empty",
		"{}":                                    "f: the cloud-config is empty",
		"\nSECRET":                              "f:2: the cloud-config is a single value",
		"- SECRET":                              "f:1: the cloud-config is a list",
		"a: b\n---\nc: SECRET":                  "f:3: a second YAML document",
		"a: b\nc: *SECRET":                      "f:2: invalid YAML: a value begins with `*`",
		"```yaml\na: SECRET\n```":               "f:1: invalid YAML: this is a Markdown fence",
		"a: @SECRET":                            "f:1: invalid YAML",
		"a: b\nc: \"SECRET\nd: e\n":             "f:2: invalid YAML",
		"a: b\nc:\n  d: e\n  f: g\n h: SECRET":  "f:5: invalid YAML",
		"a:\n\tb: SECRET":                       "f:2: invalid YAML: the line is indented with a tab",
		"a: b\nc: SECRET\x00d":                  "f:2: this is not UTF-8 text",
		"a: b\nc: SECRET\xfc":                   "f:2: this is not UTF-8 text",
		"namespace: a\nnamespace: SECRET":       "f:2: namespace: also set on line 1",
		"namespace: [SECRET]":                   "f:1: namespace: this is a list",
		"retries: SECRET":                       "f:1: retries: write a whole number",
		"labels:\n  a: [SECRET]":                "f:2: labels.a: this is a list",
		"nodes: SECRET":                         "f:1: nodes: this is a single value",
		"nodes:\n  confirmAfter: -1s":           "f:2: nodes.confirmAfter: not a duration",
		"nodes:\n  matchBy:\n  - SECRET":        "f:3: nodes.matchBy[0]: no such rule",
		"nodes:\n  unmanaged: ['']":             "f:2: nodes.unmanaged[0]: not a label selector",
		"nodes: {addresses: {exclude: SECRET}}": "f:1: nodes.addresses.exclude[0]: not an address range",
	} {
		_, _, _, err := decode(text)
		if assert.ErrorContains(t, err, want, text) {
			assert.NotContains(t, err.Error(), "SECRET")
		}
	}
}

func TestUnknownKeysWarnWithTheNearest(t *testing.T) {
	_, nodes, warnings, err := decode("NameSpace: a\nnodes:\n  delet: false\nuser=SECRET!: x\n")
	require.NoError(t, err)
	assert.True(t, nodes.Delete)
	require.Len(t, warnings, 3)
	assert.Equal(t, `f:1: NameSpace: unknown key, ignored; the nearest known key is "namespace"`, warnings[0])
	assert.Equal(t, `f:3: nodes.delet: unknown key, ignored; the nearest known key is "delete"`, warnings[1])
	assert.NotContains(t, warnings[2], "SECRET")
}

func TestThePatternsOfIgnoredKeysAreNeverSuggested(t *testing.T) {
	file, err := Parse("f", []byte("x: 1\n"), nil)
	require.NoError(t, err)
	var settings struct {
		Namespace string      `yaml:"namespace"`
		Ignored   IgnoredKeys `yaml:"*"`
	}
	require.NoError(t, Decode(file, &settings, new(core.DefaultNodeSettings())))
	require.Len(t, file.Warnings(), 1)
	assert.Contains(t, file.Warnings()[0], `the nearest known key is "nodes"`)
}

func TestSizeLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	atLimit := "namespace: a\n#" + strings.Repeat("x", 4<<20-14)
	require.NoError(t, os.WriteFile(path, []byte(atLimit), 0o600))
	_, err := ReadOnce(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, []byte(atLimit+"x"), 0o600))
	_, err = ReadOnce(path)
	require.ErrorContains(t, err, "the limit is 4 MiB")
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{
		plain, "&a {<<: *a, nodes: *a}", "kubeconfig: &k [*k]", "? [a]\n: b",
		"nodes:\n  matchBy: &m [*m]", "\xff\xfea\x00",
		"[Nodes]\ndelete = false ; why\n[Labels \"a\"]\nb", "[Nodes]\ndelete = \"\\",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if opened, err := testOpener.Open("f", []byte(text), nil); err == nil {
			require.NotEmpty(t, opened.Provider())
		}
		_, _, lines, err := decode(text)
		if err != nil {
			lines = strings.Split(err.Error(), "\n")
		}
		for _, line := range lines {
			require.Regexp(t, `^f(:\d+)?: [[:print:]]+$`, line)
		}
	})
}

func TestNamesAreTrimmedAndSecretsAreNot(t *testing.T) {
	type item struct {
		Name string `yaml:"name" doc:"A name."`
	}
	var settings struct {
		Location string `yaml:"location" doc:"A name."`
		Items    []item `yaml:"items"`
		Password string `yaml:"password" secret:"always" doc:"A secret."`
		Untagged string `yaml:"untagged"`
	}
	file, err := Parse("f", []byte(`{location: " west ", items: [{name: " a "}], password: " p ", untagged: " u ",
		clusterName: " c ", nodes: {addresses: {network: " n "}}}`), nil)
	require.NoError(t, err)
	nodes := core.DefaultNodeSettings()
	require.NoError(t, Decode(file, &settings, &nodes))
	require.NoError(t, file.Err())
	assert.Equal(t, []string{"west", "a", " p ", " u ", "c", "n"}, []string{
		settings.Location, settings.Items[0].Name, settings.Password, settings.Untagged,
		file.command.ClusterName, nodes.Addresses.Network,
	})
}

func TestAnUnknownKeyIsGraverInOurOwnSections(t *testing.T) {
	for text, c := range map[string]struct{ warnings, mistyped, errors int }{
		"namespace: a\ntheirs: 1":                                      {warnings: 1},
		"namespace: a\nnodes: {delte: false}":                          {warnings: 1, mistyped: 1},
		"namespace: a\nnodes: {addresses: {wiat: 1s}}":                 {warnings: 1, mistyped: 1},
		"provider: own\nhots: []":                                      {warnings: 1, mistyped: 1},
		"nodse: {}\nbackends: [{name: a, namespace: a, theirs: 1}]":    {warnings: 2, mistyped: 1},
		"strict: true\nnamespace: a\ntheirs: 1":                        {errors: 1},
		"strict: true\nbackends: [{name: a, namespace: a, theirs: 1}]": {errors: 1},
	} {
		opened, _ := testOpener.Open("f", []byte(text), nil)
		errs, _ := opened.file.findings()
		assert.Len(t, opened.Warnings, c.warnings, text)
		assert.Len(t, opened.Mistyped, c.mistyped, text)
		assert.Len(t, errs, c.errors, text)
	}
}

// decodeInto returns the error of Decode, which the file must have too.
func decodeInto[Settings any](t *testing.T, settings *Settings, nodes *core.NodeSettings) error {
	file, err := Parse("f", []byte("a: b"), nil)
	require.NoError(t, err)
	err = Decode(file, settings, nodes)
	if err != nil {
		assert.ErrorContains(t, file.Err(), err.Error())
	}
	return err
}

func TestATargetThatCannotBeFilledIsAnError(t *testing.T) {
	type tree struct {
		Children []tree `yaml:"children"`
	}
	type wide struct {
		Port int64 `yaml:"port"`
	}
	type nested struct {
		Hosts []wide `yaml:"hosts"`
	}
	type private struct {
		name string `yaml:"name"` //nolint:unused // That Decode cannot set it is the point.
	}
	type numberKeys struct {
		Names map[int]string `yaml:"names"`
	}
	nodes := new(core.DefaultNodeSettings())
	for want, err := range map[string]error{
		"the settings are nil":                     decodeInto[tree](t, nil, nodes),
		"the node settings are nil":                decodeInto(t, &tree{}, nil),
		"the settings are a *string":               decodeInto(t, new(""), nodes),
		"field Port: int64 is not supported":       decodeInto(t, &wide{}, nodes),
		"field Hosts: field Port":                  decodeInto(t, &nested{}, nodes),
		"field name: it has a yaml tag, so export": decodeInto(t, &private{}, nodes),
		"map[int]string is not supported":          decodeInto(t, &numberKeys{}, nodes),
	} {
		assert.ErrorContains(t, err, want)
	}
	assert.NoError(t, decodeInto(t, &tree{}, nodes))
}
