package cloudconfig

import (
	"regexp"
	"strings"

	"github.com/agnivade/levenshtein"
)

// jsonComment finds a // or a /* that is outside every string. In YAML it would become part of the next key.
var jsonComment = regexp.MustCompile(`^([^"'#]|"([^"\\]|\\.)*")*?(^|[\s,{]|"([^"\\]|\\.)*")(//|/\*)`)

// findJSONComment returns nil for a file that has none, or is not JSON.
func findJSONComment(lines []string) *finding {
	start := strings.TrimSpace(strings.Join(lines, "\n"))
	if !strings.HasPrefix(start, "{") && !strings.HasPrefix(start, "//") && !strings.HasPrefix(start, "/*") {
		return nil
	}
	for i, line := range lines {
		if jsonComment.MatchString(line) {
			return &finding{line: i + 1, message: "JSON has no // or /* comments; remove this one, or start it with #"}
		}
	}
	return nil
}

// explainUnknownPlatform names the likely mistake in a file whose shape fits no driver.
func (f *File) explainUnknownPlatform(drivers dialects) {
	if key := lookup(f.root, "config", "cloudConfig", "cloudConfigPath", "cloudControllerManager"); key.value != nil {
		fix := "give the cloud-config that the chart mounts"
		if key.key == "config" {
			fix = "put what is below this key into a file of its own"
		}
		f.errorAt(key, "this makes it the values of a Helm chart, and not a cloud-config; %s", fix)
		return
	}
	var usual []string
	for _, name := range drivers.names() {
		usual = append(usual, drivers[name].UsualKeys...)
	}
	usual = append(usual, "provider", "backends")
	for _, p := range pairs(f.root) {
		for _, known := range usual {
			if p.key != known && len(p.key) <= len(known)+2 && levenshtein.ComputeDistance(strings.ToLower(p.key), strings.ToLower(known)) <= 2 {
				f.errorAt(p, "unknown key, and no other shows which platform this is for; did you mean %q?", known)
				return
			}
		}
	}
	f.errors = append(f.errors, finding{line: f.root.Line,
		message: "no key shows which platform this is for; add `provider:` with one of " + strings.Join(drivers.names(), ", ")})
}

// refuseOtherFiles names the files that are most often given in place of a cloud-config.
func (f *File) refuseOtherFiles() {
	if key := lookup(f.root, "write_files"); key.value != nil {
		f.errorAt(key, "this is cloud-init user data, which only wraps a cloud-config; give the file that it writes, which is its `content`, decoded")
	}
	if key := lookup(f.root, "kind"); key.value != nil && (key.value.Value == "Secret" || key.value.Value == "ConfigMap") {
		f.errorAt(key, "this is the manifest of a %s, which only wraps a cloud-config; mount it, and give the mounted file", key.value.Value)
	}
	if key := lookup(f.root, "backends"); key.value != nil {
		f.errorAt(key, "a backend cannot hold others; list them all at the top level")
	}
}
