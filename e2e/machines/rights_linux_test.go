package machines

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core/provider"
)

const (
	listing = "host list libvirt"
	agents  = "host kvm1: ask guest agents"
	leases  = "host kvm1: read DHCP leases"
)

func assertFinding(t *testing.T, finding provider.Finding, status, text string) {
	t.Helper()
	assert.EqualValues(t, status, finding.Status, finding.Message)
	assert.Contains(t, finding.Message, text)
}

func TestWhatAUserWithNoRightsIsTold(t *testing.T) {
	s := startSystem(t, map[string]string{"libvirt/libvirtd.conf": guardedByPolkit})
	s.createNetwork()
	s.createDomain()

	refused := s.check("qemu:///system")[listing]
	assertFinding(t, refused, "failed", "no polkit agent available to authenticate action 'org.libvirt.unix.manage'")
	assert.Contains(t, refused.Message, "or use the read-only socket")

	readOnly := s.check("qemu:///system?socket=" + sharedSocket + "-ro")
	assertFinding(t, readOnly[listing], "ok", "1 VMs are visible")
	assertFinding(t, readOnly[leases], "ok", "")
	assertFinding(t, readOnly[agents], "warning", "use its read-write socket; without it you lose the addresses")

	fencing := s.check("qemu:///system?socket="+sharedSocket+"-ro", "nodes: {fence: true}")
	assertFinding(t, fencing["nodes.fence: power VMs off and on"], "failed", "read-write socket")
}

func TestTheManualsPolkitRuleLetsUsAskGuestsButNotStopThem(t *testing.T) {
	s := startSystem(t, map[string]string{
		"libvirt/libvirtd.conf":              guardedByPolkit + fromManual(t, "/etc/libvirt/libvirtd.conf"),
		"polkit-1/rules.d/50-hyperccm.rules": fromManual(t, "/etc/polkit-1/rules.d/50-hyperccm.rules"),
	})
	s.createNetwork()
	s.createDomain()
	findings := s.check("qemu:///system")
	for _, subject := range []string{listing, agents, leases} {
		assertFinding(t, findings[subject], "ok", "")
	}
	output, err := s.command("setpriv", "--reuid=ccm", "--regid=ccm", "--clear-groups", "--reset-env",
		"virsh", "--connect=qemu:///system", "destroy", "web").CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(output), "access denied")

	// A host that has only the hypervisor's own daemon, as RHEL 9 and Fedora do, has no shared socket.
	s.run("mv", sharedSocket, "/run/libvirt/virtqemud-sock")
	assertFinding(t, s.check("qemu:///system")[listing], "ok", "1 VMs are visible")
	assertFinding(t, s.check("qemu:///system?mode=legacy")[listing], "failed", "cannot be reached")
}

func TestCheckNamesARightThatPolkitWithholds(t *testing.T) {
	s := startSystem(t, map[string]string{
		"libvirt/libvirtd.conf": guardedByPolkit + fromManual(t, "/etc/libvirt/libvirtd.conf"),
		"polkit-1/rules.d/10-no-networks.rules": `polkit.addRule(function (action) {
			if (action.id == "org.libvirt.api.network.read") return polkit.Result.NO; });`,
	})
	s.createNetwork()
	s.createDomain()
	findings := s.check("qemu:///system?socket=" + sharedSocket + "-ro")
	assertFinding(t, findings[leases], "warning", "access denied")
}

func TestADaemonThatWantsSASLSaysSo(t *testing.T) {
	s := startSystem(t, map[string]string{
		"libvirt/libvirtd.conf": "auth_unix_rw = \"sasl\"\nunix_sock_rw_perms = \"0777\"\n",
	})
	assertFinding(t, s.check("qemu:///system")[listing], "failed", "hyperccm has no SASL")
}
