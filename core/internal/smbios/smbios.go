// Package smbios compares the UUIDs that guests and platforms report for one
// machine, which differ in spelling and in byte order.
package smbios

import (
	"bytes"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// Key is the same for every spelling of a UUID, in either byte order. The zero
// Key is no evidence.
type Key [16]byte

// boardDefault is what many mainboards, and VMs that copy them, report.
var boardDefault = eitherOrder(uuid.MustParse("03000200-0400-0500-0006-000700080009"))

// KeyOf returns the zero Key for a placeholder and for text that is no UUID.
func KeyOf(text string) Key {
	id, err := uuid.Parse(strings.TrimSpace(text))
	if err != nil || id == uuid.Max {
		return Key{}
	}
	if key := eitherOrder(id); key != boardDefault {
		return key
	}
	return Key{}
}

// eitherOrder picks the lesser of the two byte orders. SMBIOS 2.6 made the first
// three fields little-endian, and firmware of both kinds is still in use.
func eitherOrder(id [16]byte) Key {
	swapped := id
	slices.Reverse(swapped[0:4])
	slices.Reverse(swapped[4:6])
	slices.Reverse(swapped[6:8])
	if bytes.Compare(swapped[:], id[:]) < 0 {
		return swapped
	}
	return id
}

// Known reports whether k is evidence.
func (k Key) Known() bool { return k != Key{} }

// Same reports whether a and b are evidence of one machine.
func Same(a, b string) bool {
	key := KeyOf(a)
	return key.Known() && key == KeyOf(b)
}

// Differ reports whether a and b are evidence of two machines.
func Differ(a, b string) bool {
	keyA, keyB := KeyOf(a), KeyOf(b)
	return keyA.Known() && keyB.Known() && keyA != keyB
}

// FromFirmware reports whether a Node's systemUUID came from its firmware.
// Where there is no SMBIOS the kubelet reports the machine-id, which has no
// dashes and says nothing about the VM.
func FromFirmware(systemUUID string) bool {
	return strings.Contains(systemUUID, "-") && KeyOf(systemUUID).Known()
}
