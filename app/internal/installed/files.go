package installed

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// errNotMounted is for a path that is in none of a Pod's volumes.
var errNotMounted = errors.New("the Pod has no such file; check the path, and that its volume is mounted")

// MountOf returns the innermost mount that holds a file, and the file's path within that volume.
func MountOf(mounts []v1.VolumeMount, file string) (mount v1.VolumeMount, inner string, found bool) {
	for _, candidate := range mounts {
		folder := strings.TrimSuffix(candidate.MountPath, "/") + "/"
		rest, inside := strings.CutPrefix(path.Clean(file)+"/", folder)
		if inside && len(candidate.MountPath) > len(mount.MountPath) {
			mount, found = candidate, true
			inner = path.Join(candidate.SubPath, rest)
		}
	}
	return mount, inner, found
}

// ReadFile returns a file that the Pod has from a Secret or a ConfigMap. It never reads a local file.
func (w Workload) ReadFile(ctx context.Context, file string) ([]byte, error) {
	files, inner, err := w.volumeOf(ctx, file)
	data, found := files[inner]
	if !found && err == nil {
		err = errNotMounted
	}
	return data, err
}

// ReadFolder is ReadFile for each file of a folder. One that the Pod lacks has none.
func (w Workload) ReadFolder(ctx context.Context, folder string) (map[string][]byte, error) {
	files, inner, err := w.volumeOf(ctx, folder)
	inside := map[string][]byte{}
	for file, data := range files {
		if path.Dir(file) == path.Clean(inner) {
			inside[path.Base(file)] = data
		}
	}
	return inside, err
}

// volumeOf returns the files of the volume that holds a path, and that path within the volume.
func (w Workload) volumeOf(ctx context.Context, file string) (files map[string][]byte, inner string, _ error) {
	mount, inner, found := MountOf(w.Container.VolumeMounts, file)
	i := slices.IndexFunc(w.Pod.Volumes, func(volume v1.Volume) bool { return volume.Name == mount.Name })
	if !found || i < 0 {
		return nil, "", nil
	}
	var sources []v1.VolumeProjection
	switch volume := w.Pod.Volumes[i]; {
	case volume.Secret != nil:
		secret := v1.SecretProjection{Items: volume.Secret.Items}
		secret.Name = volume.Secret.SecretName
		sources = []v1.VolumeProjection{{Secret: &secret}}
	case volume.ConfigMap != nil:
		configMap := v1.ConfigMapProjection{Items: volume.ConfigMap.Items}
		configMap.Name = volume.ConfigMap.Name
		sources = []v1.VolumeProjection{{ConfigMap: &configMap}}
	case volume.Projected != nil:
		sources = volume.Projected.Sources
	default:
		return nil, "", fmt.Errorf("it is in the volume %q, which only the Pod can read; "+
			"give a cloud-config of your own with --cloud-config", volume.Name)
	}
	files = map[string][]byte{}
	for _, source := range sources {
		some, err := w.filesOf(ctx, source)
		if err != nil {
			return nil, "", err
		}
		maps.Copy(files, some)
		if _, found := some[inner]; found {
			break
		}
	}
	return files, inner, nil
}

// filesOf returns the files of one part of a volume, by their paths.
func (w Workload) filesOf(ctx context.Context, source v1.VolumeProjection) (data map[string][]byte, err error) {
	var items []v1.KeyToPath
	if source.Secret != nil {
		items = source.Secret.Items
		data, err = w.secret(ctx, source.Secret.Name)
	} else if source.ConfigMap != nil {
		items = source.ConfigMap.Items
		data, err = w.configMap(ctx, source.ConfigMap.Name)
	}
	if len(items) == 0 {
		return data, err
	}
	files := map[string][]byte{}
	for _, item := range items {
		if content, found := data[item.Key]; found {
			files[item.Path] = content
		}
	}
	return files, err
}

// Env returns the container's environment, as far as it is given as text or comes from Secrets and ConfigMaps.
func (w Workload) Env(ctx context.Context) (map[string]string, error) {
	env := map[string]string{}
	var errs []error
	type getter func(ctx context.Context, name string) (map[string][]byte, error)
	read := func(get getter, name string, optional *bool) map[string][]byte {
		data, err := get(ctx, name)
		if !ptr.Deref(optional, false) {
			errs = append(errs, err)
		}
		return data
	}
	for _, source := range w.Container.EnvFrom {
		var data map[string][]byte
		if source.SecretRef != nil {
			data = read(w.secret, source.SecretRef.Name, source.SecretRef.Optional)
		} else if source.ConfigMapRef != nil {
			data = read(w.configMap, source.ConfigMapRef.Name, source.ConfigMapRef.Optional)
		}
		for key, value := range data {
			env[source.Prefix+key] = string(value)
		}
	}
	for _, variable := range w.Container.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
			env[variable.Name] = variable.Value
		case from.SecretKeyRef != nil:
			ref := from.SecretKeyRef
			env[variable.Name] = string(read(w.secret, ref.Name, ref.Optional)[ref.Key])
		case from.ConfigMapKeyRef != nil:
			ref := from.ConfigMapKeyRef
			env[variable.Name] = string(read(w.configMap, ref.Name, ref.Optional)[ref.Key])
		}
	}
	return env, errors.Join(errs...)
}

func (w Workload) secret(ctx context.Context, name string) (map[string][]byte, error) {
	secret, err := w.cluster.CoreV1().Secrets(w.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading the Pod's Secret: %w", err)
	}
	return secret.Data, nil
}

func (w Workload) configMap(ctx context.Context, name string) (map[string][]byte, error) {
	configMap, err := w.cluster.CoreV1().ConfigMaps(w.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading the Pod's ConfigMap: %w", err)
	}
	data := map[string][]byte{}
	maps.Copy(data, configMap.BinaryData)
	for key, text := range configMap.Data {
		data[key] = []byte(text)
	}
	return data, nil
}
