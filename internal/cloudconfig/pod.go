package cloudconfig

import (
	"context"
	"errors"
	"os"
	"strings"

	"k8s.io/client-go/rest"
)

// Pod stands in for this process's files and environment, so that a command on a laptop
// reads a cloud-config as the Pod that it is written for would.
type Pod struct {
	ReadFile func(path string) ([]byte, error)
	// ReadFolder returns no files for a folder that the Pod lacks.
	ReadFolder func(path string) (map[string][]byte, error)
	Env        map[string]string
	// Cluster reaches the cluster that the Pod runs in, and Namespace is the Pod's. Cluster may be nil.
	Cluster   *rest.Config
	Namespace string
}

// Environment returns the variables of the process that the cloud-config is for.
func (f *File) Environment() map[string]string {
	if f.Pod != nil {
		return f.Pod.Env
	}
	env := map[string]string{}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	return env
}

// Getenv returns one of those variables.
func (f *File) Getenv(name string) string {
	if f.Pod != nil {
		return f.Pod.Env[name]
	}
	return os.Getenv(name)
}

// ReadNamed reads a regular file that this one names, so that a change to it is noticed.
func (f *File) ReadNamed(path string) ([]byte, error) {
	if f.Pod != nil {
		return f.Pod.ReadFile(path)
	}
	return f.sources.ReadRegular(path)
}

// ReadUnwatched is ReadNamed for a file whose change calls for no reload. It is safe for concurrent use.
func (f *File) ReadUnwatched(path string) ([]byte, error) {
	if f.Pod != nil {
		return f.Pod.ReadFile(path)
	}
	return readRegular(path)
}

// ReadFolder is ReadUnwatched for each file of a folder, such as a mounted Secret. One that is absent has no files.
func (f *File) ReadFolder(path string) (map[string][]byte, error) {
	if f.Pod != nil {
		return f.Pod.ReadFolder(path)
	}
	return readFolder(path)
}

// SecretReader returns the data of a Secret in the cluster whose Nodes these are. Its errors name the fix.
type SecretReader func(ctx context.Context, namespace, name string) (map[string][]byte, error)

// ReadSecret reads a Secret that the cloud-config names. It makes a call, so it is not for a driver's Open.
func (f *File) ReadSecret(ctx context.Context, namespace, name string) (map[string][]byte, error) {
	if f.secrets == nil {
		return nil, errors.New("there is no cluster to read it from")
	}
	return f.secrets(ctx, namespace, name)
}
