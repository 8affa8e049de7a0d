package e2e

import (
	"fmt"
	"strings"
	"testing"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

// qemuRig has two hosts with real guests, for what the in-memory hypervisor cannot show.
type qemuRig struct {
	libvirtRig
	kvm1, kvm2 *libvirtd.Daemon
	t          *testing.T
	domains    map[string]golibvirt.Domain
}

func newQEMURig(t *testing.T) qemuRig {
	if err := libvirtd.FindQEMU(); err != nil {
		t.Skip(err)
	}
	t.Parallel()
	hosts := estate.NewLibvirtWithQEMU(t, 2)
	return qemuRig{
		libvirtRig: libvirtRig{hosts: hosts, Guest: clusters.guest(t)},
		kvm1:       hosts.Daemons[0], kvm2: hosts.Daemons[1], t: t, domains: map[string]golibvirt.Domain{},
	}
}

func (r qemuRig) start() *Process {
	return r.Start(r.hosts.CloudConfig()+quickNodes+"  outOfService: true\n", quickFlags...)
}

// add starts a domain on kvm1, with more XML in its definition, and waits until its Node is initialised.
func (r qemuRig) add(name, more string) {
	id := uuid.NewString()
	domain, err := r.kvm1.DefineQEMU(name, id, more)
	require.NoError(r.t, err)
	require.NoError(r.t, r.kvm1.API.DomainCreate(domain))
	r.domains[name] = domain
	r.Register(Kubelet{Name: name, UUID: id, NodeIP: fmt.Sprint("192.0.2.", len(r.domains))})
	r.Await(name, Initialised, Recorded, Label(hostLabel, "kvm1"))
}

func (r qemuRig) defineOnKVM2(name string) {
	_, err := r.kvm2.DefineQEMU(name, uuid.UUID(r.domains[name].UUID).String(), "")
	require.NoError(r.t, err)
}

func (r qemuRig) migrate(name string) { require.NoError(r.t, r.kvm1.Migrate(r.domains[name], r.kvm2)) }

// awaitMove waits until a Node's label and record both have left kvm1.
func (r qemuRig) awaitMove(name string) {
	r.Await(name, Label(hostLabel, "kvm2"), func(n Node) string {
		if record := n.Annotations[RecordAnnotation]; strings.Contains(record, `"kvm1"`) {
			return "the record is " + record
		}
		return ""
	})
}

func TestLibvirtOldDefinitionProvesNothingOfAHostThatIsCutOff(t *testing.T) {
	r := newQEMURig(t)
	first := r.start()
	for _, name := range []string{"migrated", "restarted", "unseen", "witness"} {
		r.add(name, "")
	}
	r.migrate("migrated")
	// The first host of this domain has seen an earlier run of it end, but not the latest.
	require.NoError(t, r.kvm1.API.DomainDestroy(r.domains["restarted"]))
	r.defineOnKVM2("restarted")
	require.NoError(t, r.kvm2.API.DomainCreate(r.domains["restarted"]))
	r.awaitMove("migrated")
	r.awaitMove("restarted")

	first.Stop()
	r.migrate("unseen")
	r.hosts.Proxies[1].Break(libvirtd.Down)
	r.SetReady(false, "migrated", "restarted", "unseen", "witness")
	r.start()
	require.NoError(t, r.kvm1.API.DomainDestroy(r.domains["witness"]))
	r.Await("witness", ShutDown, outOfService(true))
	r.Hold(settle, untainted, "migrated", "restarted", "unseen")
	for _, name := range []string{"migrated", "restarted"} {
		r.Await(name, Problem("PlatformUnreadable"), ProblemSays(`"kvm2"`), Label(hostLabel, "kvm2"), untainted)
	}
	r.Await("unseen", ProblemSays(`"kvm2"`), untainted)

	r.hosts.Proxies[1].Break(libvirtd.NoFault)
	for _, name := range []string{"migrated", "restarted", "unseen"} {
		r.Await(name, Problem(""), Label(hostLabel, "kvm2"), untainted)
	}
}

func TestLibvirtDomainWhoseQEMUIsKilledIsTainted(t *testing.T) {
	r := newQEMURig(t)
	r.start()
	r.add("killed", "<on_crash>restart</on_crash>")
	require.NoError(t, r.kvm1.KillQEMU("killed"))
	r.SetReady(false, "killed")
	r.Await("killed", ShutDown, outOfService(true))
}

func TestLibvirtAutostartDomainIsTaintedAfterTheDaemonAloneRestarted(t *testing.T) {
	r := newQEMURig(t)
	r.start()
	for _, name := range []string{"off", "saved", "running"} {
		r.add(name, "")
		require.NoError(t, r.kvm1.API.DomainSetAutostart(r.domains[name], 1))
	}
	require.NoError(t, r.kvm1.API.DomainDestroy(r.domains["off"]))
	require.NoError(t, r.kvm1.API.DomainManagedSave(r.domains["saved"], 0))
	require.NoError(t, r.kvm1.Restart())

	r.SetReady(false, "saved", "running", "off")
	r.Await("off", ShutDown)
	r.Await("saved", Problem("VMSuspended"))
	r.Await("running", Problem(""))
	r.Hold(settle, untainted, "saved", "running")
}

func TestLibvirtDomainThatMigratesAndIsPoweredOffIsTainted(t *testing.T) {
	r := newQEMURig(t)
	r.start()
	names := []string{"transient", "persistent"}
	for _, name := range names {
		r.add(name, "")
	}
	r.defineOnKVM2("persistent")
	for _, name := range names {
		r.migrate(name)
		r.awaitMove(name)
		require.NoError(t, r.kvm2.API.DomainDestroy(r.domains[name]))
	}
	r.SetReady(false, names...)
	for _, name := range names {
		r.Await(name, ShutDown, Label(hostLabel, "kvm2"))
	}
}
