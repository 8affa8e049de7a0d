package machines

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// The volume is a real disk, which a FlexVolume driver plugs into the Node's domain. QEMU locks the disk's file,
// so no second guest can have it while the first one runs. The guest's half of the driver is in ./guest.
const (
	hostsHalf = `#!/bin/sh
export PATH=/usr/bin:/bin
virsh="virsh --quiet --connect=qemu+unix:///session?socket=%s"
case "$1" in
init) echo '{"status": "Success", "capabilities": {"attach": true}}' ;;
attach)
	$virsh attach-disk "$3" %s vdb --live --subdriver=raw >&2 &&
		echo '{"status": "Success", "device": "/dev/vdb"}' ;;
isattached) echo '{"status": "Success", "attached": true}' ;;
detach) echo '{"status": "Success"}' ;; # A disk that was plugged in live is gone when its domain stops.
*) echo '{"status": "Not supported"}' ;;
esac 2>/dev/null
`
	statefulSet = `
{apiVersion: v1, kind: PersistentVolume, metadata: {name: data}, spec: {
  accessModes: [ReadWriteOnce], capacity: {storage: 16Mi}, flexVolume: {driver: test/disk}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: default, name: data}, spec: {
  accessModes: [ReadWriteOnce], resources: {requests: {storage: 16Mi}}, volumeName: data}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {namespace: default, name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      containers: [{name: db, image: "localhost/pause:1", volumeMounts: [{name: data, mountPath: /data}]}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
`
)

// awaitDatabase waits until the Pod runs on any Node but this one, and returns that Node.
func (l lab) awaitDatabase(old string) (node string) {
	l.t.Helper()
	slowly.Eventually(l.t, func() error {
		pod, err := l.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(l.t.Context(), DatabasePod, metav1.GetOptions{})
		if node = pod.Spec.NodeName; node == old || pod.Status.Phase != v1.PodRunning {
			return errors.Join(err, fmt.Errorf("the Pod is %s on %q", pod.Status.Phase, node))
		}
		return nil
	})
	return node
}

func TestAStatefulSetFailsOverBetweenRealGuests(t *testing.T) {
	needMachines(t)
	names := []string{"worker-1", "worker-2"}
	h, plugins := startHost(t, nil), t.TempDir()
	disk := filepath.Join(h.Home, "data")
	run(t, "mke2fs", "-q", "-t", "ext4", disk, "16M")
	require.NoError(t, h.Own(disk))
	require.NoError(t, os.Mkdir(filepath.Join(plugins, "test~disk"), 0o755))
	driver := fmt.Appendf(nil, hostsHalf, h.Socket(), disk)
	require.NoError(t, os.WriteFile(filepath.Join(plugins, "test~disk", "disk"), driver, 0o755))

	l := startControlPlane(t, names, "--flex-volume-plugin-dir="+plugins)
	l.Guest = NewLastGuest(t, l.Cluster)
	l.Start("provider: libvirt\nnodes: {outOfService: true}\n" +
		"hosts: [{name: kvm1, uri: 'qemu+unix:///session?socket=" + h.Socket() + "'}]\n")
	api, err := url.Parse(l.Admin.Host)
	require.NoError(t, err)
	domains, address := map[string]golibvirt.Domain{}, netip.MustParseAddr(guestIP)
	for _, name := range names {
		domains[name] = h.boot(t, guest{
			name: name, uuid: uuid.NewString(), hostname: name, address: address.String(), apiPort: api.Port(),
		})
		address = address.Next()
	}
	for _, name := range names {
		l.awaitNode(name, name+" is Ready", Initialised, readiness(v1.ConditionTrue))
	}
	l.Apply(t, statefulSet)
	first := l.awaitDatabase("")

	require.NoError(t, h.API.DomainDestroy(domains[first]))
	ended := time.Now()
	second := l.awaitDatabase(first)
	t.Logf("The Pod runs on %s, %.0f s after the end of %s", second, time.Since(ended).Seconds(), first)
	l.AwaitNormal(first, "PodsForceDeleted", DatabasePod)

	oldBoot := l.Node(first).Status.NodeInfo.BootID
	require.NoError(t, h.API.DomainCreate(domains[first]))
	l.awaitNode(first, "The first Node is back in service", NotShutDown, Taint(v1.TaintNodeOutOfService, false))
	l.awaitNode(first, "It is Ready with no one's help", readiness(v1.ConditionTrue), func(n Node) string {
		if n.Status.NodeInfo.BootID == oldBoot {
			return "its kubelet has not reported the new boot"
		}
		return ""
	})

	// Each guest that mounts the disk signs it.
	require.NoError(t, h.API.DomainDestroy(domains[second]))
	run(t, "sh", "-c", `e2fsck -y "$0"; true`, disk)
	signatures := run(t, "sh", "-c", `debugfs -R "cat /mounted-by" "$0" 2>/dev/null`, disk)
	assert.Equal(t, []string{first, second}, strings.Fields(signatures))
}
