package plan

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const annotationPrefix = "service.beta.kubernetes.io/"

// mostItems is the limit of each list in an annotation, apart from source ranges and tags.
const mostItems = 16

// GroupsAnnotation is ours, and a stored format: the resource groups other than the
// cluster's, joined by commas, in which a Service's public IPs were last seen.
const GroupsAnnotation = "hyperccm.io/public-ip-groups"

var (
	dnsLabel = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9-]{1,61}[A-Za-z0-9])?$`)
	prefixID = regexp.MustCompile(`(?i)^/subscriptions/[^/]+/resourceGroups/[^/]+` +
		`/providers/Microsoft\.Network/publicIPPrefixes/[\w.-]+$`)
	requestPath = regexp.MustCompile(`^[[:graph:]]+$`)
)

// annotations reads a Service's annotations by their names after annotationPrefix, and collects their faults.
type annotations struct {
	all    map[string]string
	faults []string
}

func (a *annotations) text(name string) (string, bool) {
	value, set := a.all[annotationPrefix+name]
	return strings.TrimSpace(value), set
}

// list returns the items of an annotation, or none if there are too many.
func (a *annotations) list(name string) (items []string) {
	text, _ := a.text(name)
	if strings.Count(text, ",") >= mostItems {
		a.refuse(name, fmt.Sprintf("write at most %d items", mostItems))
		return nil
	}
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// words returns the items of an annotation that joins them by spaces. It refuses
// the annotation if there are too many, or if one does not match the pattern.
func (a *annotations) words(name string, most int, pattern *regexp.Regexp, what string) []string {
	text, _ := a.text(name)
	words := strings.Fields(text)
	if len(words) > most || slices.ContainsFunc(words, func(word string) bool { return !pattern.MatchString(word) }) {
		a.refuse(name, fmt.Sprintf("write up to %d %s, joined by spaces", most, what))
		return nil
	}
	return words
}

// first returns the first of the names that is set, else the last.
func (a *annotations) first(names ...string) string {
	for _, name := range names {
		if _, set := a.text(name); set {
			return name
		}
	}
	return names[len(names)-1]
}

func (a *annotations) refuse(name, fix string) {
	value, _ := a.text(name)
	a.faultf("the annotation %s%s is %.80q; %s", annotationPrefix, name, value, fix)
}

func (a *annotations) faultf(format string, args ...any) {
	if fault := fmt.Sprintf(format, args...); !slices.Contains(a.faults, fault) {
		a.faults = append(a.faults, fault)
	}
}

func (a *annotations) err() error {
	if len(a.faults) == 0 {
		return nil
	}
	return errors.New(strings.Join(a.faults, "; and "))
}

// matching returns an annotation's value. It refuses one that does not match the pattern, and returns "".
func (a *annotations) matching(name string, pattern *regexp.Regexp, fix string) string {
	value, _ := a.text(name)
	if value != "" && !pattern.MatchString(value) {
		a.refuse(name, fix)
		return ""
	}
	return value
}

func (a *annotations) flag(name string) bool {
	value, _ := a.text(name)
	value = strings.ToLower(value)
	if value != "" && value != "true" && value != "false" {
		a.refuse(name, "write true or false")
	}
	return value == "true"
}

func (a *annotations) number(name string, fallback, least, most int32) int32 {
	value, set := a.text(name)
	if !set {
		return fallback
	}
	number, err := strconv.ParseInt(value, 10, 32)
	if err != nil || int32(number) < least || int32(number) > most {
		a.refuse(name, fmt.Sprintf("write a whole number from %d to %d", least, most))
		return fallback
	}
	return int32(number)
}

// side makes a Service internal on exactly "true". cloud-provider-azure makes it public on "True" or "yes",
// which is never what was meant. Such a value is refused, and counts as internal so that what is public closes.
func (a *annotations) side() Side {
	const name = "azure-load-balancer-internal"
	switch value := a.all[annotationPrefix+name]; {
	case value == "true":
		return Internal
	case value != "" && !strings.EqualFold(value, "false"):
		a.refuse(name, "write exactly true or false")
		return Internal
	}
	return Public
}
