// Package reason names what hyperccm says about a Node. The names appear in
// Events, the Node condition and metrics, so they never change.
package reason

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hyperccm/hyperccm/core"
)

// Why a Node waits.
const (
	VMNotFound         = "VMNotFound"
	VMAmbiguous        = "VMAmbiguous"
	ReadingPlatform    = "ReadingPlatform"
	PlatformUnreadable = "PlatformUnreadable"
	WaitingForAddress  = "WaitingForAddress"
	UpdateRefused      = "UpdateRefused"
	InvalidNodeIP      = "InvalidNodeIP"
	TooManyAddresses   = "TooManyAddresses"
)

// Why a Node is neither deleted nor called shut down.
const (
	WrongScope       = "WrongScope"
	InvalidRecord    = "InvalidRecord"
	DeletionDisabled = "DeletionDisabled"
	PossibleRestore  = "PossibleRestore"
	NeverSeen        = "VMNeverSeen"
	ViewContradicted = "ViewContradicted"
	UUIDMismatch     = "UUIDMismatch"
	VMStopped        = "VMStopped"
	VMSuspended      = "VMSuspended"
	VMStateUnknown   = "VMStateUnknown"
)

// What the life-cycle controller has done to a Node.
const (
	DeletingNode       = "DeletingNode"
	DeletingNodeFailed = "DeletingNodeFailed"
	TaintAdded         = "TaintAdded"
	TaintRemoved       = "TaintRemoved"
)

// Why a Node whose VM runs is not failed over, and how its fence goes.
const (
	KubeletSilent = "KubeletSilent"
	FenceHeld     = "FenceHeld"
	Fencing       = "Fencing"
	FenceFailed   = "FenceFailed"
	WouldFence    = "WouldFence"
	FenceEnded    = "FenceEnded"
)

// What else a failover does.
const (
	PodsDeleted    = "PodsForceDeleted"
	DeadHostLapsed = "DeadHostLapsed"
)

// What is wrong with a Node that works.
const (
	StaleProviderID   = "StaleProviderID"
	InvalidProviderID = "InvalidProviderID"
	NotInitialized    = "NodeNotInitialized"
	HostInMaintenance = "HostInMaintenance"
	DuplicateNode     = "DuplicateNode"
	NoAddress         = "NoAddress"
	Incomplete        = "VMIncomplete"
	// NotExternal is only ever reported by `hyperccm nodes`.
	NotExternal  = "KubeletNotExternal"
	InvalidLabel = "InvalidLabel"
)

// maxMessage keeps a whole condition, with its reason and times, under 1 kB.
const maxMessage = 800

// New builds a Problem. A message that is too long loses its middle, because it
// begins with the cause and ends with the fix.
func New(reason, format string, args ...any) *core.Problem {
	const gap, half = " […] ", maxMessage/2 - 4
	message := fmt.Sprintf(format, args...)
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:half]+gap+message[len(message)-half:], "")
	}
	return &core.Problem{Reason: reason, Message: message}
}

// List joins items in a fixed order and at a bounded length, so that a message
// stays the same for as long as its cause does.
func List(items []string, separator string) string {
	const most = 5
	items = slices.Compact(slices.Sorted(slices.Values(items)))
	if len(items) > most {
		items = append(items[:most], fmt.Sprintf("and %d more", len(items)-most))
	}
	return strings.Join(items, separator)
}
