// Package drivertest is the conformance suite that every driver passes. It holds
// a driver to the promises of package core, above all that nothing but a deleted
// VM is ever reported gone, and that no VM is reported stopped on a guess.
//
// It is for those who write a driver: call Run from a test, and RunBalancer if the driver serves
// LoadBalancer Services.
package drivertest

import (
	"context"
	"errors"
	"net/netip"
	"testing"

	"github.com/hyperccm/hyperccm/core"
)

// Machine describes a VM to create.
type Machine struct {
	Name string
	// UUID is the one that the guest's firmware reports.
	UUID string
	// GuestHostname is what the guest agent answers, where there is one.
	GuestHostname string
	// IP is on the primary network.
	IP netip.Addr
}

// Platform is the test's own handle on a platform, apart from the driver. Its
// methods fail the test if they cannot do their work.
type Platform interface {
	// Driver returns the driver under test.
	Driver() core.Driver
	// Create makes a running VM, and returns the providerID that the platform's
	// own CCM would give it.
	Create(machine Machine) (providerID string)
	// Stop, Start and Delete act on a VM by its name.
	Stop(name string)
	Start(name string)
	Delete(name string)
	// Faults lists the ways in which the platform can fail. Each makes every
	// read fail.
	Faults() []Fault
}

// HostPlatform is a Platform whose driver is a core.HostLister or a core.HostGetter.
type HostPlatform interface {
	Platform
	// CutOff makes the host of a VM unreachable while the VM runs on, and returns what ends that.
	// The rest of the platform goes on answering.
	CutOff(name string) (end func())
}

// Suspender is a Platform that can pause or hibernate a VM.
type Suspender interface {
	Platform
	// Suspend acts on a running VM by its name.
	Suspend(name string)
}

// Fault is one way for a platform to fail.
type Fault struct {
	Name string
	// Begin starts the fault and returns what ends it.
	Begin func() (end func())
}

// Run runs the suite, with a new, empty platform for each check. A check that needs an
// optional interface, of the driver or of the platform, is skipped without it.
func Run(t *testing.T, newPlatform func(*testing.T) Platform) {
	t.Helper()
	runChecks(t, checks, newPlatform)
}

// check is one test of the suite, on a platform of type P.
type check[P any] struct {
	name string
	run  func(context.Context, P) error
}

func runChecks[P any](t *testing.T, checks []check[P], newPlatform func(*testing.T) P) {
	t.Helper()
	for _, check := range checks {
		t.Run(check.name, func(t *testing.T) {
			err := check.run(t.Context(), newPlatform(t))
			if reason, ok := errors.AsType[skipped](err); ok {
				t.Skip(reason)
			}
			if err != nil {
				t.Fatal(err)
			}
		})
	}
}
