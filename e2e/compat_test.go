package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

func TestReleasedMetricsStay(t *testing.T) {
	r := newEstateRig(t)
	r.add("proxmox", "kept")
	r.Register(Kubelet{Name: "stranger"})
	serviceRig{Guest: r.Guest, t: t}.expose("web", nil)
	serviceRig{Guest: r.Guest, t: t}.expose("bad", func(s *v1.Service) {
		s.Annotations = map[string]string{backendKey: "harvester", harvesterCP + "ipam": "unheard-of"}
	})
	cloudConfig := WriteFile(t, "cloud-config", quickEstate+r.CloudConfig())
	ccm := r.Start("", append(quickFlags, "--cloud-config="+cloudConfig)...)
	r.Await("kept", Initialised)
	r.Estate["proxmox"].Break(kubevirtsim.Status(http.StatusServiceUnavailable))
	r.SetReady(false, "kept")
	require.NoError(t, os.WriteFile(cloudConfig, []byte("\t"), 0o600))

	released, err := os.ReadFile(filepath.Join(Root(), "compat", "metrics.txt"))
	require.NoError(t, err)
	for line := range strings.Lines(string(released)) {
		nameAndLabels := strings.Fields(line)
		Eventually(t, func() error { return ccm.MetricAbove(0, nameAndLabels[0], nameAndLabels[1:]...) })
	}
}
