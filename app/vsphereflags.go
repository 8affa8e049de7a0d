package app

import (
	"fmt"

	"github.com/spf13/pflag"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/hyperccm/hyperccm/core"
)

// vsphereFlags are those of cloud-provider-vsphere. They serve every driver.
type vsphereFlags struct{ nodeLabels map[string]string }

func (f *vsphereFlags) addTo(flags *pflag.FlagSet) {
	flags.StringToStringVar(&f.nodeLabels, "node-labels", nil,
		"Labels, as key=value, that each Node gets when it is initialised.")
}

func (f *vsphereFlags) applyTo(backends []core.Backend) error {
	if err := metavalidation.ValidateLabels(f.nodeLabels, field.NewPath("--node-labels")).ToAggregate(); err != nil {
		return fmt.Errorf("%w; correct the label", err)
	}
	for i := range backends {
		backends[i].Nodes.Labels.Initial = f.nodeLabels
	}
	return nil
}
