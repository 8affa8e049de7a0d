package cloudconfig

import (
	"os"

	"k8s.io/client-go/rest"
)

// Pod stands in for this process's files and environment, so that a command on a laptop
// reads a cloud-config as the Pod that it is written for would.
type Pod struct {
	ReadFile func(path string) ([]byte, error)
	Env      map[string]string
	// Cluster reaches the cluster that the Pod runs in, and Namespace is the Pod's. Cluster may be nil.
	Cluster   *rest.Config
	Namespace string
}

// Getenv returns an environment variable of the process that the cloud-config is for.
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
