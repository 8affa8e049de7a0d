package app

import (
	"context"
	"crypto/sha256"
	"errors"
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

var (
	errNoSecret        = errors.New("it does not exist; create it")
	errSecretForbidden = errors.New("permission denied; grant hyperccm get on this Secret, " +
		"as the chart's value rbac.secrets does")
)

// secretSource is a cloud-config in a Secret. Its flags are cloud-provider-azure's.
type secretSource struct {
	name, namespace, key string
	// connect returns a client for the cluster whose Nodes these are. It may be called often, and concurrently.
	connect func() (kubernetes.Interface, error)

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
	if s.readAt.IsZero() || time.Since(s.readAt) < secretInterval {
		return false
	}
	text, answered, _ := s.fetch()
	return answered && sha256.Sum256(text) != s.digest
}

func (s *secretSource) fetch() (text []byte, answered bool, err error) {
	s.readAt = time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), secretTimeout)
	defer cancel()
	data, err := s.readNamed(ctx, s.namespace, s.name)
	switch {
	case errors.Is(err, errNoSecret):
		return nil, true, fmt.Errorf("%s: %w, or check --cloud-config-secret-name and --cloud-config-secret-namespace",
			s, err)
	case err != nil:
		return nil, errors.Is(err, errSecretForbidden), fmt.Errorf("%s: %w", s, err)
	}
	text, found := data[s.key]
	if !found {
		return nil, true, fmt.Errorf("%s: it has no key %q; set --cloud-config-key to one of %q",
			s, s.key, slices.Sorted(maps.Keys(data)))
	}
	return text, true, nil
}

// readNamed reads any Secret of that cluster, such as one that the cloud-config names.
func (s *secretSource) readNamed(ctx context.Context, namespace, name string) (map[string][]byte, error) {
	client, err := s.connect()
	if err != nil {
		return nil, err
	}
	secret, err := client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, errNoSecret
	case apierrors.IsForbidden(err):
		return nil, errSecretForbidden
	case err != nil:
		return nil, fmt.Errorf("it cannot be read: %w", err)
	}
	return secret.Data, nil
}
