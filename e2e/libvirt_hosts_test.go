package e2e

import (
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

// startWithFile returns a process, and what replaces its cloud-config and waits until it has been read.
func (r libvirtRig) startWithFile(t *testing.T, cloudConfig string) (ccm *Process, replace func(string)) {
	secret := volume{t, t.TempDir()}
	write := func(text string) { secret.write(map[string]string{"cloud-config": text + quickNodes}) }
	write(cloudConfig)
	flags := []string{"--cloud-config=" + secret.path("cloud-config"), "--kubeconfig=" + r.KubeconfigFor("hyperccm")}
	ccm = r.Run(Binary(), append(flags, quickFlags...)...)
	return ccm, func(text string) {
		reloads := func() int { return strings.Count(ccm.Log(), "Reloaded the hosts") }
		before := reloads()
		write(text)
		Until(t, "the hosts have been reloaded", func() bool { return reloads() > before })
	}
}

func TestLibvirtDomainThatMovesToAHostAddedToTheFileKeepsItsNode(t *testing.T) {
	r := newLibvirtRig(t)
	ccm, replace := r.startWithFile(t, r.hosts.CloudConfigOfFirst(1))
	for _, name := range []string{"near", "far", "deleted", "stopped"} {
		r.add(name, 0)
		r.Await(name, Initialised)
	}
	r.SetReady(false, "near", "far", "deleted", "stopped")

	replace(r.hosts.CloudConfigOfFirst(2))
	r.hosts.Migrate("vm-near", 1)
	r.Await("near", Label(hostLabel, "kvm2"), Problem(""), NotShutDown)

	// A host that cannot be reached yet counts all the same, even if another fails the trial of the credentials.
	r.hosts.Proxies[2].Break(libvirtd.Down)
	r.hosts.Proxies[3].Break(libvirtd.NotLibvirt)
	replace(r.hosts.CloudConfigOfFirst(4))
	awaitNotInForce(t, ccm, "CredentialsUnproven", true)
	r.hosts.Migrate("vm-far", 2)
	r.hosts.Delete("vm-deleted")
	r.hosts.Stop("vm-stopped")
	r.Await("stopped", ShutDown)
	for _, name := range []string{"far", "deleted"} {
		r.Await(name, Problem("PlatformUnreadable"), ProblemSays(`"kvm3"`))
	}
	r.Hold(settle, NotShutDown, "near", "far", "deleted")

	r.hosts.Break(nil)
	r.AwaitDeleted("deleted")
	r.Await("far", Label(hostLabel, "kvm3"), Problem(""), NotShutDown)
	awaitNotInForce(t, ccm, "", false)
}

func TestLibvirtSilentNodesOutliveAMistakeInTheirHostsEntry(t *testing.T) {
	for name, mistake := range map[string]func(*estate.Libvirt) string{
		"removed": func(hosts *estate.Libvirt) string { return hosts.CloudConfigOfFirst(1) },
		"another server": func(hosts *estate.Libvirt) string {
			return strings.Replace(hosts.CloudConfigOfFirst(2), hosts.URI(1), hosts.URI(2), 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newLibvirtRig(t)
			first, _ := r.startWithFile(t, r.hosts.CloudConfigOfFirst(2))
			r.add("alone", 1)
			// The host that stays has a spare definition of this one.
			id := strings.TrimPrefix(r.add("spared", 1), "libvirt://")
			_, err := r.hosts.Daemons[0].Define("vm-spared", id, libvirtd.DefaultNIC)
			require.NoError(t, err)
			r.add("witness-1", 0)
			r.add("witness-2", 0)
			for _, name := range []string{"alone", "spared", "witness-1", "witness-2"} {
				r.Await(name, Initialised, Recorded)
			}
			r.SetReady(false, "alone", "spared", "witness-1", "witness-2")
			areKept := func(witness string) {
				t.Helper()
				r.hosts.Delete("vm-" + witness)
				r.AwaitDeleted(witness)
				r.Hold(settle, NotShutDown, "alone", "spared")
				r.Await("alone", Problem("WrongScope"))
				r.Await("spared", Problem("WrongScope"), Label(hostLabel, "kvm2"))
			}

			first.Stop()
			_, replace := r.startWithFile(t, mistake(r.hosts))
			areKept("witness-1")

			replace(r.hosts.CloudConfigOfFirst(2))
			r.Await("alone", Problem(""), NotShutDown)
			r.Await("spared", Problem(""), NotShutDown)

			replace(mistake(r.hosts))
			areKept("witness-2")
		})
	}
}

func TestLibvirtDomainThatRunsOnTwoHostsIsReported(t *testing.T) {
	r := newLibvirtRig(t)
	r.start()
	id := strings.TrimPrefix(r.add("worker", 1), "libvirt://")
	r.Await("worker", Initialised, HasIP, Problem(""))
	r.hosts.Create(estate.Machine{Name: "vm-worker", UUID: id, Host: 0})
	newID := uuid.NewString()
	for host := range 2 {
		r.hosts.Create(estate.Machine{Name: "vm-new", UUID: newID, Host: host})
	}
	// The driver follows each host in order, so it has seen both copies once it has seen these.
	for host := range 2 {
		name := "witness-" + r.hosts.HostName(host)
		r.add(name, host)
		r.Await(name, Initialised)
	}
	r.Register(Kubelet{Name: "new", UUID: newID})

	r.Await("worker", Problem("VMAmbiguous"), ProblemSays("kvm1"), ProblemSays("kvm2"), HasIP, Label(hostLabel, "kvm2"))
	assert.Contains(t, r.AwaitWarning("worker", "VMAmbiguous"), "kvm1")
	r.Await("new", Waiting, Problem("VMAmbiguous"))

	// Deleting a name removes the copy that was made last.
	r.hosts.Delete("vm-worker")
	r.hosts.Delete("vm-new")
	r.Await("worker", Problem(""), Label(hostLabel, "kvm2"))
	r.Await("new", Initialised, Label(hostLabel, "kvm1"))
}
