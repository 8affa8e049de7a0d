package nodeplan

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// tagLabelPrefix and the host label are ours alone, so they are the only labels that are ever removed.
const tagLabelPrefix = "tag.hyperccm.io/"

// maxTags bounds the labels that whoever can tag a VM can put on its Node.
const maxTags = 100

// desiredMetadata is the labels and annotations that a VM has for its Node.
type desiredMetadata struct {
	instanceType, zone, region string
	labels, annotations        map[string]string
	// hostUnknown and tagsUnknown say that those facts could not be read, so the Node keeps its labels for them.
	hostUnknown, tagsUnknown bool
	// skipped has a warning for each invalid label that is left out. The API server would refuse
	// the whole update for one.
	skipped []core.Problem
}

func desiredMetadataOf(found match.Candidate) desiredMetadata {
	vm, settings := found.VM, found.Backend.Nodes
	d := desiredMetadata{
		labels:      map[string]string{},
		annotations: map[string]string{},
		hostUnknown: settings.Labels.Host && vm.Host == "",
		tagsUnknown: len(settings.Labels.Tags) > 0 && vm.NodeTags == nil,
	}
	maps.Copy(d.annotations, settings.Annotations)
	maps.Copy(d.annotations, vm.Annotations)

	check := func(key, value string) (string, bool) {
		if len(content.IsLabelKey(key)) == 0 && len(content.IsLabelValue(value)) == 0 {
			return value, true
		}
		d.skipped = append(d.skipped, *reason.New(reason.InvalidLabel,
			"The label %.100q=%.100q is left out. Rename it on the platform: "+
				"a label holds at most 63 letters, digits, dots, dashes and underscores.",
			key, value))
		return "", false
	}
	add := func(key, value string) {
		if _, valid := check(key, value); valid {
			d.labels[key] = value
		}
	}
	d.instanceType, _ = check(v1.LabelInstanceTypeStable, vm.InstanceType)
	d.zone, _ = check(v1.LabelTopologyZone, vm.Zone)
	d.region, _ = check(v1.LabelTopologyRegion, vm.Region)
	for _, key := range slices.Sorted(maps.Keys(vm.Labels)) {
		add(key, vm.Labels[key])
	}
	if settings.Labels.Host && vm.Host != "" {
		add(snapshot.HostLabel, vm.Host)
	}
	tags := settings.Labels.Pick(vm.NodeTags)
	if len(tags) > maxTags {
		d.skipped = append(d.skipped, *reason.New(reason.InvalidLabel,
			"No tag is copied, as the VM has %d that nodes.labels.tags allows, and the limit is %d. Allow fewer.",
			len(tags), maxTags))
		tags, d.tagsUnknown = nil, true
	}
	for _, tag := range slices.Sorted(maps.Keys(tags)) {
		add(tagLabelPrefix+strings.ReplaceAll(tag, "/", "_"), tags[tag])
	}
	return d
}

// missingFrom returns what a Node lacks. A standard label that it has is
// moved only on request, because volumes and Pods are pinned by it.
func (d desiredMetadata) missingFrom(node *v1.Node, followMigration bool) Metadata {
	wanted := maps.Clone(d.labels)
	// The framework copies the beta label over the GA one, so both go together.
	standard := func(ga, beta, value string, move bool) {
		current, has := node.Labels[ga]
		if value != "" && (!has || move && current != value) {
			wanted[ga], wanted[beta] = value, value
		}
	}
	standard(v1.LabelInstanceTypeStable, v1.LabelInstanceType, d.instanceType, false)
	standard(v1.LabelTopologyZone, v1.LabelFailureDomainBetaZone, d.zone, followMigration)
	standard(v1.LabelTopologyRegion, v1.LabelFailureDomainBetaRegion, d.region, followMigration)

	change := Metadata{
		Labels:      without(node.Labels, wanted),
		Annotations: without(node.Annotations, maps.Clone(d.annotations)),
	}
	for key := range node.Labels {
		_, desired := d.labels[key]
		isKnownHost := key == snapshot.HostLabel && !d.hostUnknown
		isKnownTag := strings.HasPrefix(key, tagLabelPrefix) && !d.tagsUnknown
		if !desired && (isKnownHost || isKnownTag) {
			change.RemoveLabels = append(change.RemoveLabels, key)
		}
	}
	slices.Sort(change.RemoveLabels)
	return change
}

// without removes from wanted what is present already.
func without(present, wanted map[string]string) map[string]string {
	maps.DeleteFunc(wanted, func(key, value string) bool {
		current, has := present[key]
		return has && current == value
	})
	return wanted
}
