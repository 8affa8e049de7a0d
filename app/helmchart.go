package app

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"gopkg.in/yaml.v3"

	"github.com/hyperccm/hyperccm/charts"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// helmChart is the object with which RKE2 and k3s install a chart.
type helmChart struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   struct {
		Name, Namespace string
		Annotations     map[string]string
	}
	Spec struct {
		Bootstrap       bool
		TargetNamespace string         `yaml:"targetNamespace"`
		ValuesContent   string         `yaml:"valuesContent"`
		ValuesSecrets   []valuesSecret `yaml:"valuesSecrets,omitempty"`
		ChartContent    string         `yaml:"chartContent"`
	}
}

// valuesSecret names a Secret with further values for a helmChart.
type valuesSecret struct {
	Name string
	Keys []string
}

type secretManifest struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   struct{ Name, Namespace string }
	Data       map[string]string
}

// values is a Helm values file, whose shape the chart's own schema checks.
type values = map[string]any

type helmChartFlags struct {
	drivers                                             Drivers
	cloudConfig, hostPath, secret, registry, valuesFile string
	archive                                             bool
}

func newHelmChartCommand(drivers Drivers) *cobra.Command {
	f := helmChartFlags{drivers: drivers}
	command := &cobra.Command{
		Use:   "helmchart",
		Short: "Print a HelmChart manifest for RKE2 or k3s",
		Long: `Print a HelmChart that holds the whole chart, for the server's manifests folder or
Rancher's Additional Manifest. It installs before the cluster has a network or DNS.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return f.print(command.OutOrStdout()) },
	}
	flags := command.Flags()
	flags.StringVar(&f.cloudConfig, "cloud-config", "",
		`A cloud-config to put into a Secret in the manifest, or "-" for standard input.`)
	flags.StringVar(&f.hostPath, "host-path", "", "Or the path of the cloud-config on each server.")
	flags.StringVar(&f.secret, "secret", "", "Or a Secret of kube-system that has it under the key cloud-config.")
	flags.StringVar(&f.registry, "registry", "", "The registry that the image was pushed to.")
	flags.StringVarP(&f.valuesFile, "values", "f", "", "A file of further chart values.")
	flags.BoolVar(&f.archive, "archive", false, "Print the packaged chart alone, as a .tgz for Helm.")
	return command
}

func (f *helmChartFlags) print(out io.Writer) error {
	archive, err := charts.Archive()
	if err != nil {
		return err
	}
	if f.archive {
		_, err = out.Write(archive)
		return err
	}
	chosen, err := f.values()
	if err != nil {
		return err
	}
	valuesContent, err := yaml.Marshal(chosen)
	if err != nil {
		return err
	}
	pod, err := readValues(valuesContent)
	if err != nil {
		return err
	}
	if err := pod.check(f.drivers, cmp.Or(f.cloudConfig, "cloudConfig.inline")); err != nil {
		return err
	}

	manifest := helmChart{APIVersion: "helm.cattle.io/v1", Kind: "HelmChart"}
	manifest.Metadata.Name, manifest.Metadata.Namespace = "hyperccm", "kube-system"
	// From v1.36, RKE2 passes its default registry only to charts that ask for it.
	manifest.Metadata.Annotations = map[string]string{"rke2.cattle.io/inject-cluster-config": "true"}
	manifest.Spec.Bootstrap, manifest.Spec.TargetNamespace = true, "kube-system"
	manifest.Spec.ChartContent = base64.StdEncoding.EncodeToString(archive)

	// More people may read a HelmChart than a Secret.
	private := values{}
	for _, key := range pod.privateKeys() {
		private[key] = chosen[key]
		delete(chosen, key)
	}
	if valuesContent, err = yaml.Marshal(chosen); err != nil {
		return err
	}
	manifest.Spec.ValuesContent = string(valuesContent)
	encoder := yaml.NewEncoder(out)
	if len(private) == 0 {
		return encoder.Encode(manifest)
	}
	privateContent, err := yaml.Marshal(private)
	if err != nil {
		return err
	}
	const key = "values.yaml"
	secret := secretManifest{
		APIVersion: "v1", Kind: "Secret",
		Data: map[string]string{key: base64.StdEncoding.EncodeToString(privateContent)},
	}
	secret.Metadata.Name, secret.Metadata.Namespace = "hyperccm-values", manifest.Metadata.Namespace
	manifest.Spec.ValuesSecrets = []valuesSecret{{Name: secret.Metadata.Name, Keys: []string{key}}}
	return errors.Join(encoder.Encode(manifest), encoder.Encode(secret))
}

func (f *helmChartFlags) values() (values, error) {
	chosen := values{}
	if f.valuesFile != "" {
		_, data, err := readInput(f.valuesFile)
		if err != nil {
			return nil, err
		}
		if yaml.Unmarshal([]byte(cloudconfig.Text(data)), &chosen) != nil || chosen == nil {
			return nil, fmt.Errorf("%s: this is no YAML file of chart values", f.valuesFile)
		}
	}
	set := func(name, key, value string) {
		if value == "" {
			return
		}
		section, ok := chosen[name].(values)
		if !ok {
			section = values{}
			chosen[name] = section
		}
		// The value is quoted, so that no line end or indentation of a cloud-config can change.
		section[key] = &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: value}
	}

	if f.cloudConfig != "" {
		_, data, err := readInput(f.cloudConfig)
		if err != nil {
			return nil, err
		}
		if _, err := cloudconfig.Parse(f.cloudConfig, data, f.drivers.opener("").Drivers); err != nil {
			return nil, err
		}
		set("cloudConfig", "inline", asUTF8(data))
	}
	set("cloudConfig", "hostPath", f.hostPath)
	set("cloudConfig", "existingSecret", f.secret)
	set("image", "registry", f.registry)

	return chosen, nil
}

// asUTF8 converts a file to UTF-8, because a manifest can hold nothing else. One that is valid stays as it is.
func asUTF8(data []byte) string {
	if utf8.Valid(data) {
		return string(data)
	}
	return strings.ToValidUTF8(cloudconfig.Text(data), "?")
}
