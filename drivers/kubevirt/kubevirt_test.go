package kubevirt

import (
	"testing"

	"github.com/stretchr/testify/assert"
	virtv1 "kubevirt.io/api/core/v1"
)

func TestPrimaryNetwork(t *testing.T) {
	pod := func(name string) virtv1.Network {
		return virtv1.Network{Name: name, NetworkSource: virtv1.NetworkSource{Pod: &virtv1.PodNetwork{}}}
	}
	multus := func(name string, isDefault bool) virtv1.Network {
		source := virtv1.NetworkSource{Multus: &virtv1.MultusNetwork{Default: isDefault}}
		return virtv1.Network{Name: name, NetworkSource: source}
	}
	for name, c := range map[string]struct {
		networks []virtv1.Network
		want     string
	}{
		"the one named default": {[]virtv1.Network{pod("a"), multus("default", false)}, "default"},
		"the pod network":       {[]virtv1.Network{multus("a", false), pod("b")}, "b"},
		"the default of Multus": {[]virtv1.Network{multus("a", false), multus("b", true)}, "b"},
		"the first":             {[]virtv1.Network{multus("a", false), multus("b", false)}, "a"},
		"none":                  {nil, "default"},
	} {
		assert.Equal(t, c.want, primaryNetwork(c.networks), name)
	}
}
