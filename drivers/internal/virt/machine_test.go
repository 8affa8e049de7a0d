package virt

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
)

// parse builds a machine from the inside of two YAML flow mappings, trimmed as in
// the driver. "-" stands for no object.
func parse(t *testing.T, vm, vmi string) (m machine) {
	t.Helper()
	if vm != "-" {
		require.NoError(t, utilyaml.Unmarshal([]byte("{"+vm+"}"), &m.vm))
		m.vm = trimmer{}.vm(m.vm)
	}
	if vmi != "-" {
		require.NoError(t, utilyaml.Unmarshal([]byte("{"+vmi+"}"), &m.vmi))
		m.vmi = trimmer{}.vmi(m.vmi)
	}
	return m
}

const (
	always, halted   = "spec: {runStrategy: Always}", "spec: {runStrategy: Halted}"
	manual, once     = "spec: {runStrategy: Manual}", "spec: {runStrategy: Once}"
	rerun            = "spec: {runStrategy: RerunOnFailure}"
	failed, finished = "status: {phase: Failed}", "status: {phase: Succeeded}"
	unresponsive     = "status: {phase: Failed, reason: NodeUnresponsive}"
	deleting         = ", metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}"
)

func TestState(t *testing.T) {
	for _, c := range []struct {
		vm, vmi string
		want    core.State
	}{
		{always, "status: {phase: Running}", core.Running},
		{always, "status: {phase: Running, migrationState: {completed: true}}", core.Running},
		{always, "status: {phase: Running, migrationState: {targetNode: b}}", core.Changing},
		{always, "status: {phase: Running, conditions: [{type: Paused, status: 'True'}]}", core.Suspended},
		{always, "status: {phase: WaitingForSync}", core.Changing},
		{always, "status: {phase: Unknown}", core.Unknown},
		{always, failed, core.Changing},
		{always, unresponsive, core.Unknown},
		{halted, unresponsive, core.Unknown},
		{once, unresponsive, core.Unknown},
		{"-", unresponsive, core.Unknown},
		{always + ", status: {printableStatus: Stopped}", "-", core.Changing},
		{"spec: {running: true}", finished, core.Changing},
		{"spec: {running: false}", "-", core.Stopped},
		{halted, "status: {phase: Running}" + deleting, core.Changing},
		{halted + ", status: {stateChangeRequests: [{action: Start}]}", "-", core.Changing},
		{halted + ", status: {restoreInProgress: r}", "-", core.Changing},
		{manual, failed, core.Stopped},
		{manual + ", status: {stateChangeRequests: [{action: Stop}]}", "-", core.Stopped},
		{manual + ", status: {stateChangeRequests: [{action: Stop}, {action: Start}]}", finished, core.Changing},
		{once, failed, core.Stopped},
		{once, failed + deleting, core.Changing},
		{once, "-", core.Changing},
		{rerun, finished, core.Stopped},
		{rerun, failed, core.Changing},
		{rerun, "-", core.Changing},
		{rerun + ", status: {printableStatus: Stopped, runStrategy: RerunOnFailure}", "-", core.Stopped},
		{rerun + ", status: {printableStatus: Stopped}", "-", core.Changing},
		{rerun + ", status: {printableStatus: Stopped, runStrategy: Halted}", "-", core.Changing},
		{rerun + ", status: {printableStatus: Stopped, startFailure: {consecutiveFailCount: 1}}", "-", core.Changing},
		{"spec: {runStrategy: WaitAsReceiver}", "-", core.Changing},
		{"spec: {runStrategy: SomethingNew}", "-", core.Unknown},
		{"spec: {runStrategy: Halted, running: true}", "-", core.Unknown},
		{"-", finished, core.Stopped},
		{"-", "", core.Changing},
	} {
		assert.Equal(t, c.want, parse(t, c.vm, c.vmi).state(), "VM {%s}, VMI {%s}", c.vm, c.vmi)
	}
}

func TestWhatIsKnownOfAGuestThatDoesNotRun(t *testing.T) {
	type facts struct{ idle, unwitnessed, failed bool }
	d, _ := answering(t, defaultVariant(), "")
	for _, c := range []struct {
		vm, vmi string
		want    facts
	}{
		{always, "status: {phase: Running}", facts{}},
		{always, "status: {phase: Running, migrationState: {targetNode: b}}", facts{}},
		{always, "status: {phase: Running, conditions: [{type: Paused, status: 'True'}]}", facts{}},
		{halted, "status: {phase: Running}" + deleting, facts{}},
		{always, "status: {phase: Scheduled}", facts{}},
		{always, "status: {phase: WaitingForSync}", facts{}},
		{"spec: {runStrategy: WaitAsReceiver}", "-", facts{}},
		{always, "-", facts{idle: true}},
		{always, "", facts{idle: true}},
		{always, "status: {phase: Pending}", facts{idle: true}},
		{always, "status: {phase: Scheduling}", facts{idle: true}},
		{always, finished, facts{idle: true}},
		{halted + ", status: {restoreInProgress: r}", "-", facts{idle: true}},
		{always, failed, facts{idle: true, unwitnessed: true}},
		{rerun, failed, facts{idle: true, unwitnessed: true}},
		{once, failed + deleting, facts{idle: true, unwitnessed: true}},
		{once, failed, facts{unwitnessed: true, failed: true}},
		{manual, failed, facts{unwitnessed: true, failed: true}},
		{"-", failed, facts{unwitnessed: true, failed: true}},
		{once, unresponsive, facts{unwitnessed: true}},
		{always, unresponsive, facts{unwitnessed: true}},
		{halted, failed, facts{unwitnessed: true}},
		{manual, failed + deleting, facts{unwitnessed: true}},
		{manual + ", status: {stateChangeRequests: [{action: Stop}]}", failed, facts{unwitnessed: true}},
		{once, finished, facts{}},
		{halted, "-", facts{}},
	} {
		vm := d.describe("vm", parse(t, c.vm, c.vmi))
		assert.Equal(t, c.want, facts{vm.Idle, vm.Unwitnessed, vm.Failed}, "VM {%s}, VMI {%s}", c.vm, c.vmi)
	}
}

func TestAPausedVMCountsAsBooted(t *testing.T) {
	d, _ := answering(t, defaultVariant(), "")
	vm := d.describe("vm", parse(t, always, "status: {phase: Running, conditions: [{type: Paused, status: 'True'}]}"))
	assert.Equal(t, core.Suspended, vm.State)
	assert.True(t, vm.Booted)
}

func TestIdentity(t *testing.T) {
	const template = "spec: {template: {spec: {hostname: next, domain: {firmware: {uuid: next}}}}}"
	assert.Equal(t, "5a9fc181-957e-5c32-9e5a-2de5e9673531", parse(t, "", "-").uuid("testvm"))
	assert.Equal(t, "next", parse(t, template, "-").uuid("testvm"))
	assert.Equal(t, "now", parse(t, template, "spec: {domain: {firmware: {uuid: now}}}").uuid("testvm"))
	assert.Empty(t, parse(t, "-", "").uuid("testvm"))
	assert.Equal(t, "next", parse(t, template, "-").hostname("web.prod"))
	assert.Equal(t, "web", parse(t, template, "").hostname("web.prod"))
}

func primaryIs(name string) func([]virtv1.Network) string {
	return func([]virtv1.Network) string { return name }
}

func TestPrimaryAddresses(t *testing.T) {
	const status = `, status: {interfaces: [
		{interfaceName: cni0, ipAddress: 10.0.0.9}, {name: a, ipAddress: 10.0.0.1/24},
		{name: b, ipAddress: 10.0.0.2, ipAddresses: [10.0.0.2, nonsense, "fd00::2"]},
		{name: default, ipAddress: 10.0.0.3}, {name: c}]}`
	for primary, want := range map[string][]string{
		"default": {"10.0.0.3"},
		"a":       {"10.0.0.1"},
		"b":       {"10.0.0.2", "fd00::2"},
		"c":       nil,
		"":        nil,
	} {
		var got []string
		for _, address := range parse(t, "-", "spec: {}"+status).addresses("ns", primaryIs(primary)) {
			if address.Primary {
				got = append(got, address.IP.String())
			}
		}
		assert.Equal(t, want, got, primary)
	}
}

func TestOnlyTheGuestSideOfAMasqueradeIsMasqueraded(t *testing.T) {
	const status = `, status: {interfaces: [
		{name: a, ipAddresses: [10.244.1.120, 10.0.2.2, 10.11.12.2, "fd10:0:2::2", "fd00::2"]}]}`
	for _, c := range []struct {
		binding, pod string
		want         []string
	}{
		{"masquerade", "", []string{"10.0.2.2", "fd10:0:2::2"}},
		{"masquerade", `vmNetworkCIDR: 10.11.12.0/24, vmIPv6NetworkCIDR: "fd00::/120"`,
			[]string{"10.11.12.2", "fd00::2"}},
		{"bridge", "", nil},
	} {
		var got []string
		spec := "spec: {domain: {devices: {interfaces: [{name: a, " + c.binding + ": {}}]}}, " +
			"networks: [{name: a, pod: {" + c.pod + "}}]}"
		for _, address := range parse(t, "-", spec+status).addresses("ns", primaryIs("a")) {
			if address.Masqueraded {
				got = append(got, address.IP.String())
			}
		}
		assert.Equal(t, c.want, got, c)
	}
}

func TestCloudInitIsNotKept(t *testing.T) {
	const spec = "spec: {volumes: [{name: a, cloudInitNoCloud: {userData: SECRET}}]}"
	const meta = "metadata: {annotations: {kubectl.kubernetes.io/last-applied-configuration: SECRET, " +
		virtv1.InstancetypeAnnotation + ": small}}, "
	m := parse(t, meta+"spec: {template: {"+spec+"}}", meta+spec)
	kept, err := json.Marshal([]metav1.Object{m.vm, m.vmi})
	require.NoError(t, err)
	assert.NotContains(t, string(kept), "SECRET")
	assert.Equal(t, "small", m.instanceType())
}
