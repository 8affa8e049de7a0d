package main

import (
	"fmt"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// finale puts five platforms under the guest cluster, and returns the hyperccm that serves them.
func finale(s *stage, guest *harness.Guest) *harness.Process {
	step("Last, five platforms and a bare-metal Node under one cluster, with one hyperccm")
	require.NoError(s, guest.Objects.DeleteAllOf(s.Context(), &v1.Node{}))
	platforms := estate.NewEstate(s, guest, s.infra(), 0)
	for i, driver := range estate.Drivers {
		id := uuid.NewString()
		platforms[driver].Create(estate.Machine{Name: "vm", UUID: id, IPs: []string{fmt.Sprint("192.0.2.", i+1)}})
		guest.Register(harness.Kubelet{Name: "on-" + driver, UUID: id})
	}
	guest.Register(harness.Kubelet{Name: "bare-metal", Labels: map[string]string{"example.com/metal": "true"}})
	ccm := guest.Start("nodes:\n  unmanaged: [example.com/metal]\n" + platforms.CloudConfig())
	for _, driver := range estate.Drivers {
		guest.Await("on-"+driver, harness.Initialised, harness.HasIP)
	}
	guest.Await("bare-metal", harness.Initialised)
	printNodes(s, guest)
	return ccm
}
