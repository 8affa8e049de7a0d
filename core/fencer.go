package core

import "context"

// Fencer is a Driver that can power a VM off and on again. The core does that, with nodes.fence,
// to a VM whose kubelet is silent. It reads the state back with Get, and may repeat any call.
type Fencer interface {
	// CheckFencing says what the credentials or the connection lack, in an error that wraps ErrDenied.
	// It changes nothing.
	CheckFencing(ctx context.Context) error
	// CanFence says why a running VM cannot be powered off, or could not be started again. It changes nothing.
	CanFence(ctx context.Context, vm VM) error
	// PowerOff ends the VM's run as a power cut does. It may return before the VM is off.
	PowerOff(ctx context.Context, vm VM) error
	// PowerOn starts the VM on its Host.
	PowerOn(ctx context.Context, vm VM) error
}
