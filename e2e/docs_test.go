package e2e

import (
	"encoding/base64"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hyperccm/hyperccm/charts"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

var updateDocs = flag.Bool("update", false, "write the sample output into the docs")

var (
	codeBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	// An example file is a block of YAML that starts with its name, or a here-document.
	namedYAML    = regexp.MustCompile(`(?s)^# (Part of )?([^\s,]+)[^\n]*\n(.*)`)
	hereDocument = regexp.MustCompile(`(?ms)^cat > (\S+) <<'?EOF'?\n(.*?)^EOF$`)
	helmInstall  = regexp.MustCompile(`(?m)^helm install \S+ charts/hyperccm ([^#\n]*)`)
)

// pages returns the text of every Markdown file, by its path.
func pages(t *testing.T) map[string]string {
	found := map[string]string{}
	require.NoError(t, filepath.WalkDir(Root(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == "bin" || entry.Name() == ".git") {
			return fs.SkipDir
		} else if err != nil || filepath.Ext(path) != ".md" {
			return err
		}
		text, err := os.ReadFile(path)
		found[path] = string(text)
		return err
	}))
	return found
}

func TestDocsLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	all := pages(t)
	link, heading := regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`), regexp.MustCompile(`(?m)^#+ (.*)`)
	anchors := func(text string) (found []string) {
		for _, title := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
			words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(title[1]), "")
			found = append(found, strings.ReplaceAll(words, " ", "-"))
		}
		return found
	}
	linked := map[string]bool{filepath.Join(Root(), "README.md"): true}
	for path, text := range all {
		for _, parts := range link.FindAllStringSubmatch(text, -1) {
			target, anchor := filepath.Join(filepath.Dir(path), parts[1]), parts[2]
			if strings.HasPrefix(parts[1], "https://") {
				continue
			} else if parts[1] == "" {
				target = path
			}
			linked[target] = true
			if assert.FileExists(t, target, path) && anchor != "" {
				assert.Contains(t, anchors(all[target]), anchor, path)
			}
		}
		for _, tag := range regexp.MustCompile(`hyperccm(?::|, tag: )(\d[\d.]+)`).FindAllStringSubmatch(text, -1) {
			assert.Equal(t, charts.Version(), tag[1], path)
		}
	}
	for path := range all {
		assert.True(t, linked[path], "no page links to %s", path)
	}
}

func TestDocsExamplesWork(t *testing.T) {
	t.Parallel()
	guest, checked := clusters.guest(t), map[string]int{}
	render := func(page string, args ...string) {
		output, err := helmTemplate(t, "hyperccm", chartDir, args...)
		assert.NoError(t, err, "%s: %s", page, output)
		checked["chart"]++
	}
	check := func(page, name, text string) {
		checked[name]++
		switch name {
		case "cloud.yaml":
			output, code := onLaptop(t, guest.Cluster, text+"\nstrict: true\n", "check", "--offline",
				"--cloud-config=-")
			assert.Zero(t, code, "%s: %s", page, output)
		case "values.yaml":
			if !strings.Contains(text, "cloudConfig") {
				text += "cloudConfig: {inline: a}\n"
			}
			render(page, "--values="+WriteFile(t, name, text))
		case "service.yaml":
			service := &v1.Service{}
			require.NoError(t, utilyaml.UnmarshalStrict([]byte(text), service), page)
			service.Namespace = "default"
			assert.NoError(t, guest.Objects.Create(t.Context(), service, client.DryRunAll), page)
		default: // It is for another program.
			_, err := utilyaml.ToJSON([]byte(text))
			assert.NoError(t, err, page)
		}
	}
	authority := base64.StdEncoding.EncodeToString(newPVE(t, "lab", 9).Authority())
	files := strings.NewReplacer("$(base64 -w0 pve-root-ca.pem)", authority,
		"$(base64 -w0 infra.kubeconfig)", base64.StdEncoding.EncodeToString([]byte(guest.AdminKubeconfig())))

	for page, text := range pages(t) {
		for _, block := range codeBlock.FindAllStringSubmatch(text, -1) {
			parts := namedYAML.FindStringSubmatch(block[2])
			if block[1] == "yaml" && assert.NotNil(t, parts, "%s: name the file in a comment: %s", page, block[2]) {
				if parts[1] != "" {
					provider := "kubevirt"
					if strings.Contains(parts[0], "for Harvester") {
						provider = "harvester"
					}
					parts[3] += "provider: " + provider
				}
				check(page, parts[2], parts[3])
			}
			for _, parts := range hereDocument.FindAllStringSubmatch(block[2], -1) {
				check(page, parts[1], files.Replace(parts[2]))
			}
			for _, parts := range helmInstall.FindAllStringSubmatch(strings.ReplaceAll(block[2], "\\\n", ""), -1) {
				arguments := strings.NewReplacer("cloud.yaml", WriteFile(t, "c", "a"),
					"values.yaml", WriteFile(t, "v", "cloudConfig: {inline: a}"), "'", "", "--wait", "")
				render(page, strings.Fields(arguments.Replace(parts[1]))...)
			}
		}
	}
	for _, kind := range []string{"cloud.yaml", "values.yaml", "service.yaml", "chart"} {
		assert.Positive(t, checked[kind], kind)
	}
}

// assertSample compares a page's one sample with what its command prints.
// A sample that ends in "..." shows only the first table.
func assertSample(t *testing.T, page string, run func(args ...string) string) {
	path := filepath.Join(Root(), page)
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	sample := regexp.MustCompile("(?ms)^```console\n(\\$ hyperccm ([^\n]*)\n)(.*?)^```$")
	parts := sample.FindStringSubmatch(string(text))
	require.NotNil(t, parts)
	output := run(strings.Fields(strings.Replace(parts[2], "--cloud-config=cloud.yaml", "", 1))...)
	if strings.HasSuffix(parts[3], "...\n") {
		table, _, _ := strings.Cut(output, "\n\n")
		output = table + "\n...\n"
	}
	if *updateDocs {
		updated := strings.Replace(string(text), parts[1]+parts[3], parts[1]+output, 1)
		require.NoError(t, os.WriteFile(path, []byte(updated), 0o644))
		return
	}
	assert.Equal(t, strings.Fields(output), strings.Fields(parts[3]), "run `make docs`")
}

func TestDocsSamplesOfNodes(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.pve.setACL(map[string][]string{"/pool/k8s": {"VM.Audit"}})
	r.add("cp-1", pvesim.Guest{Name: "talos-a", Pool: "k8s"}, anIP[0])
	r.add("worker-1", pvesim.Guest{Name: "talos-b", Pool: "k8s"}, "192.0.2.2")
	r.add("worker-3", pvesim.Guest{Name: "talos-c", Pool: "k8s"}, "192.0.2.3")
	ccm := r.start("")
	for name, ip := range map[string]string{"cp-1": anIP[0], "worker-1": "192.0.2.2", "worker-3": "192.0.2.3"} {
		r.Await(name, Initialised, InternalIPs(ip))
	}
	ccm.Stop()
	r.pve.Seed(pvesim.Guest{Name: "worker-2", Pool: "k8s", SMBIOS: "uuid=" + otherUUID})
	hidden := r.pve.Seed(pvesim.Guest{Name: "talos-d", SMBIOS: "uuid=" + someUUID})
	r.Register(Kubelet{Name: "worker-2", UUID: someUUID, NodeIP: "192.0.2.4"})
	r.pve.Delete(102)
	r.SetReady(false, "worker-3")

	run := func(args ...string) string {
		output, _ := inspect(t, r.Guest, "clusters:\n"+r.pve.entry(), args...)
		return output
	}
	assertSample(t, "README.md", run)
	assertSample(t, "docs/troubleshooting.md", run)
	// This is the fix that the page gives.
	r.start("")
	r.pve.Edit(hidden, func(g *pvesim.Guest) { g.Pool = "k8s" })
	r.Await("worker-2", Initialised)
}

func TestDocsSampleOfServices(t *testing.T) {
	r := newKubeVirtServiceRig(t)
	r.worker("worker", anIP[0])
	web := r.expose("web", nil)
	assertSample(t, "docs/load-balancers.md", func(args ...string) string {
		output, _ := inspect(t, r.Guest, r.cloudConfig, args...)
		// The names that differ in each run are replaced, and the column keeps its alignment.
		const example = "tenant-a/a5f0c11aa9d3b4c0e8b7d0123456789a"
		object := r.vms.Name + "/" + r.infraOf(web).Name
		padded := func(name string) string { return "OBJECT" + strings.Repeat(" ", len(name)) }
		return strings.NewReplacer(object, example, padded(object), padded(example)).Replace(output)
	})
}
