package smbios

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

const azureVM = "7cdc1f83-c56c-4e5e-9f1f-60b0072ec8e6"

func TestEverySpellingIsTheSameMachine(t *testing.T) {
	for _, spelling := range []string{
		"7CDC1F83-C56C-4E5E-9F1F-60B0072EC8E6", "831FDC7C-6CC5-5E4E-9F1F-60B0072EC8E6", "{" + azureVM + "}",
		"urn:uuid:" + azureVM, " " + azureVM + "\n", "7cdc1f83c56c4e5e9f1f60b0072ec8e6",
	} {
		assert.True(t, Same(azureVM, spelling), spelling)
		assert.False(t, Differ(azureVM, spelling), spelling)
	}
	assert.True(t, Differ(azureVM, "7cdc1f83-c56c-4e5e-1f9f-60b0072ec8e6"), "the last two fields are never swapped")
}

func TestPlaceholdersAreNoEvidence(t *testing.T) {
	for _, placeholder := range []string{
		"", "Not Settable", "00000000-0000-0000-0000-000000000000", "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
		"03000200-0400-0500-0006-000700080009", "00020003-0004-0005-0006-000700080009",
	} {
		assert.False(t, Same(placeholder, placeholder), placeholder)
		assert.False(t, Differ(placeholder, azureVM), placeholder)
		assert.False(t, FromFirmware(placeholder), placeholder)
	}
}

func TestAMachineIDIsNotFromFirmware(t *testing.T) {
	assert.True(t, FromFirmware(azureVM))
	assert.False(t, FromFirmware("3d1219c7c4c5404aaa1f6d2a48adfda4"))
}
