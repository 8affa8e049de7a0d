package app

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/pflag"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

const (
	// secretInterval is the time between two reads of the Secret. Unlike a watch, polling needs only the
	// permission to get this one Secret.
	secretInterval = 5 * time.Second
	secretTimeout  = 30 * time.Second
)

// secretSource is a cloud-config in a Secret. Its flags are cloud-provider-azure's.
type secretSource struct {
	name, namespace, key string
	// connect returns a client for the cluster whose Nodes these are.
	connect func() (kubernetes.Interface, error)

	client kubernetes.Interface
	// digest is the digest of the text that read last returned. readAt is the time of the last call for the Secret.
	digest [sha256.Size]byte
	readAt time.Time
}

func (s *secretSource) addTo(flags *pflag.FlagSet) {
	flags.StringVar(&s.name, "cloud-config-secret-name", "",
		"The Secret that holds the cloud-config, if --cloud-config is empty.")
	flags.StringVar(&s.namespace, "cloud-config-secret-namespace", metav1.NamespaceSystem,
		"The namespace of that Secret.")
	flags.StringVar(&s.key, "cloud-config-key", "cloud-config", "The key in that Secret.")
}

// String stands for the cloud-config in messages.
func (s *secretSource) String() string { return "Secret " + s.namespace + "/" + s.name }

// read returns the text of the cloud-config, and remembers it for changed.
func (s *secretSource) read() ([]byte, error) {
	text, _, err := s.fetch()
	s.digest = sha256.Sum256(text)
	return text, err
}

// changed reports whether the Secret now reads otherwise. An API server that does not answer is no change.
func (s *secretSource) changed() bool {
	if s.client == nil || time.Since(s.readAt) < secretInterval {
		return false
	}
	text, answered, _ := s.fetch()
	return answered && sha256.Sum256(text) != s.digest
}

func (s *secretSource) fetch() (text []byte, answered bool, err error) {
	s.readAt = time.Now()
	if s.client == nil {
		if s.client, err = s.connect(); err != nil {
			return nil, false, fmt.Errorf("%s: %w", s, err)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), secretTimeout)
	defer cancel()
	secret, err := s.client.CoreV1().Secrets(s.namespace).Get(ctx, s.name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, true, fmt.Errorf("%s: it does not exist; "+
			"create it, or check --cloud-config-secret-name and --cloud-config-secret-namespace", s)
	case apierrors.IsForbidden(err):
		return nil, true, fmt.Errorf("%s: permission denied; grant hyperccm get on this Secret", s)
	case err != nil:
		return nil, false, fmt.Errorf("%s: cannot read the cloud-config: %w", s, err)
	}
	text, found := secret.Data[s.key]
	if !found {
		return nil, true, fmt.Errorf("%s: it has no key %q; set --cloud-config-key to one of %q",
			s, s.key, slices.Sorted(maps.Keys(secret.Data)))
	}
	return text, true, nil
}
