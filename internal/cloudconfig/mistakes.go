package cloudconfig

import (
	"regexp"
	"strings"

	"github.com/agnivade/levenshtein"
)

// jsonComment finds a // or a /* that is outside every string. In YAML it would become part of the next key.
var jsonComment = regexp.MustCompile(`^([^"'#]|"([^"\\]|\\.)*")*?(^|[\s,{]|"([^"\\]|\\.)*")(//|/\*)`)

// findJSONComment reports the first comment in a JSON file. It returns nil if there is none, or the file is not JSON.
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

func explainEmpty(drivers Drivers) *finding {
	message := "the cloud-config is empty; check the Secret or file that it comes from"
	for _, name := range drivers.names() {
		if hint := drivers[name].Dialect.HintIfEmpty; hint != "" {
			message += ". " + hint
		}
	}
	return &finding{message: message}
}

// explainUnknownPlatform names the likely mistake in a file whose shape fits no driver.
func (f *File) explainUnknownPlatform(drivers Drivers) {
	if key := lookup(f.root, "config", "cloudConfig", "cloudConfigPath", "cloudControllerManager"); key.value != nil {
		fix := "give the cloud-config that the chart mounts"
		if key.key == "config" {
			fix = "put what is below this key into a file of its own"
		}
		f.errorAt(key, "this makes it the values of a Helm chart, and not a cloud-config; %s", fix)
		return
	}
	var usualKeys []string
	for _, name := range drivers.names() {
		usualKeys = append(usualKeys, drivers[name].Dialect.UsualKeys...)
	}
	usualKeys = append(usualKeys, "provider", "backends")
	for _, p := range pairs(f.root) {
		for _, usual := range usualKeys {
			if isMisspelling(p.key, usual) {
				f.errorAt(p, "unknown key, and no other shows which platform this is for; did you mean %q?", usual)
				return
			}
		}
	}
	const message = "no key shows which platform this is for; add `provider:` with one of "
	f.errors = append(f.errors, finding{line: f.root.Line, message: message + strings.Join(drivers.names(), ", ")})
}

// isMisspelling compares the lengths first, because the distance is slow to work out for a long key.
func isMisspelling(key, of string) bool {
	const slips = 2
	if key == of || len(key) > len(of)+slips {
		return false
	}
	return levenshtein.ComputeDistance(strings.ToLower(key), strings.ToLower(of)) <= slips
}

// refuseOtherFiles names the files that are most often given in place of a cloud-config.
func (f *File) refuseOtherFiles() {
	if key := lookup(f.root, "write_files"); key.value != nil {
		f.errorAt(key, "this is cloud-init user data, which only wraps a cloud-config; "+
			"give the file that it writes, which is its `content`, decoded")
	}
	kind := lookup(f.root, "kind")
	if kind.value != nil && (kind.value.Value == "Secret" || kind.value.Value == "ConfigMap") {
		f.errorAt(kind, "this is the manifest of a %s, which only wraps a cloud-config; "+
			"mount it, and give the mounted file", kind.value.Value)
	}
	if key := lookup(f.root, "backends"); key.value != nil {
		f.errorAt(key, "a backend cannot hold others; list them all at the top level")
	}
}
