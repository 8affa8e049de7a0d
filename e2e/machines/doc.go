// Package machines tests hyperccm against real parts: libvirtd, QEMU, a guest agent, containerd,
// a kubelet, the controller manager, the scheduler, a registry and Helm. `make test-machines` runs it.
package machines
