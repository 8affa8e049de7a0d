package app

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
	"sigs.k8s.io/yaml"

	"github.com/hyperccm/hyperccm/app/internal/installed"
	"github.com/hyperccm/hyperccm/charts"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// podValues are the chart's values that decide what the Pod reads.
type podValues struct {
	Provider    string
	CloudConfig struct {
		Inline, HostPath, ExistingSecret, ExistingConfigMap string
		Backends                                            []values
	}
	CredentialSecrets []string
	Hosted            struct{ KubeconfigSecret string }
	ExtraEnv          []v1.EnvVar
	ExtraVolumeMounts []v1.VolumeMount
}

// readValues refuses what Helm would, as RKE2 shows that only in the log of a Job.
func readValues(text []byte) (chosen podValues, _ error) {
	if err := checkAgainstSchema(text); err != nil {
		return chosen, err
	}
	if yaml.Unmarshal(text, &chosen) != nil {
		return chosen, errors.New("the values: extraEnv and extraVolumeMounts must be written as in a container")
	}
	return chosen, nil
}

// privateKeys names the top-level values that may hold credentials.
func (v podValues) privateKeys() (keys []string) {
	if v.CloudConfig.Inline != "" || len(v.CloudConfig.Backends) > 0 {
		keys = append(keys, "cloudConfig")
	}
	if slices.ContainsFunc(v.ExtraEnv, func(variable v1.EnvVar) bool { return variable.Value != "" }) {
		keys = append(keys, "extraEnv")
	}
	return keys
}

// check refuses what the Pod would. The name stands for the cloud-config in messages.
func (v podValues) check(drivers Drivers, name string) error {
	from := v.CloudConfig
	given := []bool{
		from.Inline != "", from.HostPath != "", from.ExistingSecret != "", from.ExistingConfigMap != "",
		len(from.Backends) > 0,
	}
	if len(slices.DeleteFunc(given, func(is bool) bool { return !is })) != 1 {
		return errors.New("give exactly one of --cloud-config, --host-path and --secret, " +
			"or cloudConfig.backends or .existingConfigMap in the values")
	}
	if from.Inline != "" {
		return v.checkCloudConfig(drivers, name, []byte(from.Inline))
	}
	if len(from.Backends) == 0 {
		return nil
	}
	backends, err := yaml.Marshal(values{"backends": from.Backends})
	if err != nil {
		return err
	}
	return v.checkCloudConfig(drivers, "cloudConfig.backends", backends)
}

func checkAgainstSchema(text []byte) error {
	var schema spec.Schema
	var chosen values
	if err := errors.Join(schema.UnmarshalJSON(charts.Schema()), yaml.Unmarshal(text, &chosen)); err != nil {
		return err
	}
	dropNulls(chosen)
	reword := strings.NewReplacer(" in body", ":", "is a forbidden property", "the chart has no such value")
	var problems []string
	for _, err := range validate.NewSchemaValidator(&schema, nil, "", strfmt.Default).Validate(chosen).Errors {
		problems = append(problems, "the values: "+strings.TrimPrefix(reword.Replace(err.Error()), "."))
	}
	if problems == nil {
		return nil
	}
	slices.Sort(problems)
	problems = append(problems, "`helm show values` lists the chart's values, as does its values.yaml.")
	return errors.New(strings.Join(problems, "\n"))
}

// dropNulls does what Helm does with a null, which is to remove its key.
func dropNulls(section values) {
	maps.DeleteFunc(section, func(_ string, value any) bool { return value == nil })
	for _, value := range section {
		if inner, ok := value.(values); ok {
			dropNulls(inner)
		}
	}
}

// plainPath fits what is safe to quote. Anything else may be a secret in the place of its path.
var plainPath = regexp.MustCompile(`^/[\w.-]+(/[\w.-]+)+$`)

// checkCloudConfig reads the cloud-config as the Pod will. Credentials may come from extraEnv, but never from
// the user's shell.
func (v podValues) checkCloudConfig(drivers Drivers, name string, text []byte) error {
	var absent []error
	pod := &cloudconfig.Pod{Env: map[string]string{}, ReadFile: func(file string) ([]byte, error) {
		if _, _, mounted := installed.MountOf(v.mounts(), file); !mounted {
			if !plainPath.MatchString(file) {
				file = "a file"
			}
			absent = append(absent, fmt.Errorf("%s: it names %s, which the Pod will not have; "+
				"put that into a Secret, list the Secret in the value credentialSecrets, "+
				"and write /etc/hyperccm-secrets/<Secret>/<key>", name, file))
		}
		return nil, nil
	}}
	pod.ReadFolder = func(string) (map[string][]byte, error) { return map[string][]byte{}, nil }
	for _, variable := range v.ExtraEnv {
		// Only the cluster knows what a valueFrom holds. A UUID stands in, as it is valid as an ID and as a secret.
		pod.Env[variable.Name] = cmp.Or(variable.Value, uuid.NewString())
	}
	opener := drivers.opener(v.Provider)
	opener.Pod, opener.Offline = pod, true
	if _, err := opener.Open(name, text, nil); err != nil {
		return err
	}
	// A second opening only shows which files are read. It fails, as each of them reads as empty.
	opener.Offline = false
	_, _ = opener.Open(name, text, nil)
	return errors.Join(absent...)
}

// mounts returns the paths at which the container of the chart's Deployment has files.
func (v podValues) mounts() []v1.VolumeMount {
	mounts := []v1.VolumeMount{{MountPath: "/var/run/secrets"}, {MountPath: "/etc/ssl/certs/ca-certificates.crt"}}
	mounts = append(mounts, v.ExtraVolumeMounts...)
	for _, secret := range v.CredentialSecrets {
		mounts = append(mounts, v1.VolumeMount{MountPath: path.Join("/etc/hyperccm-secrets", secret)})
	}
	if v.Hosted.KubeconfigSecret != "" {
		mounts = append(mounts, v1.VolumeMount{MountPath: "/etc/guest"})
	}
	return mounts
}
