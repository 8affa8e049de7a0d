package machines

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// awaitPod waits for a Pod of the chart whose container passes the test.
func (l lab) awaitPod(step string, test func(v1.ContainerStatus) bool) (found v1.ContainerStatus) {
	l.t.Helper()
	began := time.Now()
	slowly.Eventually(l.t, func() error {
		pods, err := l.Client.CoreV1().Pods(metav1.NamespaceSystem).List(l.t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		isAlone := len(pods.Items) == 1 && pods.Items[0].DeletionTimestamp == nil
		if !isAlone || !slices.ContainsFunc(pods.Items[0].Status.ContainerStatuses, test) {
			return fmt.Errorf("%s: not yet: %+v", step, pods.Items)
		}
		found = pods.Items[0].Status.ContainerStatuses[0]
		return nil
	})
	l.t.Logf("%s, after %.0f s", step, time.Since(began).Seconds())
	return found
}

// awaitCheck runs `hyperccm check` with no flag, until it ends as wanted and says all the texts.
func (l lab) awaitCheck(passes bool, texts ...string) {
	l.t.Helper()
	Poll{Limit: patience, Tick: 3 * time.Second}.Eventually(l.t, func() error {
		output, err := l.asAdmin(Binary(), "check")
		isMissing := func(text string) bool { return !strings.Contains(output, text) }
		if (err == nil) != passes || slices.ContainsFunc(texts, isMissing) {
			return errors.New(output)
		}
		return nil
	})
}

// tryUpgrades upgrades the one Pod of a cluster with one Node, with Helm 3,
// to bad cloud-configs and back to the good one.
func (l lab) tryUpgrades(goodFile string) {
	good, err := os.ReadFile(goodFile)
	require.NoError(l.t, err)
	upgrade := func(cloudConfig string, flags ...string) (string, error) {
		return l.asAdmin(Tool("helm"), append([]string{
			"upgrade", "hyperccm", chart, "--namespace=kube-system", "--reuse-values",
			"--set-file=cloudConfig.inline=" + WriteFile(l.t, "cloud.yaml", cloudConfig),
		}, flags...)...)
	}
	isReady := func(c v1.ContainerStatus) bool { return c.Ready }
	l.awaitPod("The Pod is ready", isReady)
	l.awaitCheck(true, "1 of 1 Pods ready", "is held by "+nodeName,
		"the ServiceAccount kube-system/hyperccm has every permission")

	output, err := upgrade(strings.Replace(string(good), "outOfService: true", "confirmAfter: soon", 1))
	require.NoError(l.t, err, output)
	l.awaitPod("The Pod with an invalid cloud-config has said why it ended", func(c v1.ContainerStatus) bool {
		return c.LastTerminationState.Terminated != nil && strings.Contains(c.LastTerminationState.Terminated.Message,
			"nodes.confirmAfter")
	})
	l.awaitCheck(false, "0 of 1 Pods ready", "nodes.confirmAfter")

	output, err = upgrade(string(good), "--wait", "--timeout="+patience.String())
	require.NoError(l.t, err, output)
	before := l.awaitPod("The upgrade has completed on the only Node", isReady)

	// This Pod runs, but never reaches its platform. The rollback has the same time limit, and may outlast it.
	output, err = upgrade(strings.Replace(string(good), "/session", ":1/session", 1), "--atomic", "--timeout=75s")
	require.Error(l.t, err, output)
	assert.Contains(l.t, output, "UPGRADE FAILED")
	l.awaitPod("The rollback has brought the good Pod back", func(c v1.ContainerStatus) bool {
		return c.Ready && c.ContainerID != before.ContainerID
	})
	l.awaitCheck(true, "1 of 1 Pods ready")
}
