package main

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure"
	"github.com/hyperccm/hyperccm/drivers/harvester"
	"github.com/hyperccm/hyperccm/drivers/kubevirt"
	"github.com/hyperccm/hyperccm/drivers/libvirt"
	"github.com/hyperccm/hyperccm/drivers/proxmox"
	"github.com/hyperccm/hyperccm/drivers/vsphere"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

var update = flag.Bool("update", false, "write the generated docs")

// smallest holds a cloud-config for each driver that sets no key with a default.
var smallest = []struct{ provider, title, text string }{
	{kubevirt.Name, "KubeVirt", "provider: kubevirt"},
	{harvester.Name, "Harvester", "{" + loopbackKubeconfig + "}"},
	{proxmox.Name, "Proxmox VE", "clusters: [{region: r, url: 'https://u', token_id: a@b!c, token_secret: s}]"},
	{azure.Name, "Azure", bases[azure.Name]},
	{libvirt.Name, "libvirt", "hosts: [{name: h, uri: 'qemu:///system'}]"},
	{vsphere.Name, "vSphere", "vcenter: {NAME: {user: u, password: p}}"},
}

// schema is the part of JSON Schema that we write.
type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	Entries     *schema            `json:"additionalProperties,omitempty"`
}

func (s *schema) add(path string, key cloudconfig.Key) {
	name, rest, nested := strings.Cut(path, ".")
	name, listed := strings.CutSuffix(name, "[]")
	if name == "<name>" {
		s.Entries = cmp.Or(s.Entries, &schema{Type: []string{"object"}})
		s.Entries.add(rest, key)
		return
	}
	if s.Properties == nil {
		s.Properties = map[string]*schema{}
	}
	if s.Properties[name] == nil {
		s.Properties[name] = &schema{Type: []string{"object"}}
		if listed {
			s.Properties[name] = &schema{Type: []string{"array"}, Items: s.Properties[name]}
		}
	}
	switch child := s.Properties[name]; {
	case listed:
		child.Items.add(rest, key)
	case nested:
		child.add(rest, key)
	case child.Description == "":
		types := map[string][]string{"list": {"array", "string"}, "map": {"object"}, "document": {"string", "object"}}
		if child.Description, child.Type = key.Doc, types[key.Type]; child.Type == nil {
			child.Type = []string{key.Type}
		}
	}
}

func TestGeneratedDocs(t *testing.T) {
	for _, name := range []string{"TENANT_ID", "CLIENT_ID", "CLIENT_SECRET", "FEDERATED_TOKEN_FILE"} {
		t.Setenv("AZURE_"+name, "")
	}
	root := &schema{
		Dialect:     "https://json-schema.org/draft/2020-12/schema",
		Description: "The cloud-config of hyperccm, for any driver.",
		Type:        []string{"object"},
	}
	table := func(title string, keys []cloudconfig.Key, defaultOf func(cloudconfig.Key) string) string {
		text := fmt.Sprintf("\n## %s\n\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n", title)
		for _, key := range keys {
			path := strings.NewReplacer("[0]", "[]", "NAME", "<name>").Replace(key.Path)
			root.add(path, key)
			text += fmt.Sprintf("| `%s` | %s | %s | %s |\n", path, key.Type, defaultOf(key), key.Doc)
		}
		return text
	}
	code := func(value string) string { return strings.ReplaceAll("`"+value+"`", "``", "") }

	common := cloudconfig.CommonKeys(core.DefaultNodeSettings(), cloudconfig.Command{})
	exceptions := map[string]string{}
	var perDriver string
	for _, driver := range smallest {
		offline := opener(driver.provider)
		offline.Offline = true
		opened, err := offline.Open("f", []byte(driver.text), nil)
		require.NoError(t, err)
		file := opened.Blocks[0]
		for _, key := range cloudconfig.CommonKeys(opened.Backends[0].Nodes, opened.Command) {
			if !slices.Contains(common, key) {
				exceptions[key.Path] += "; " + driver.title + " " + code(key.Value)
			}
		}
		perDriver += table(driver.title, file.DriverKeys(), func(key cloudconfig.Key) string {
			if file.Has(key.Path) || key.Path == "namespace" {
				return ""
			}
			return code(key.Value)
		})
	}
	page := "# Cloud-config keys\n\n<!-- Generated from the Go types by `make docs`. -->\n\n" +
		"[cloud-config.schema.json](cloud-config.schema.json) describes the same keys for editors.\n" +
		table("Every driver", common, func(key cloudconfig.Key) string {
			return strings.TrimPrefix(code(key.Value)+exceptions[key.Path], "; ")
		}) +
		table("Several backends", cloudconfig.MultiBackendKeys(), func(cloudconfig.Key) string { return "" }) +
		perDriver
	schemaText, err := json.MarshalIndent(root, "", "  ")
	require.NoError(t, err)

	files := map[string]string{
		"../../docs/keys.md":                  page,
		"../../docs/cloud-config.schema.json": string(schemaText) + "\n",
	}
	for path, want := range files {
		if *update {
			require.NoError(t, os.WriteFile(path, []byte(want), 0o644))
		}
		got, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, want, string(got), "run `make docs`")
	}
}
