package record

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
)

// This text is on users' Nodes. Every release must read it.
const stored = `{"backend":"kubevirt","scope":"tenant-a","id":"vm-1","name":"vm-1",` +
	`"uuid":"7cdc1f83-c56c-4e5e-9f1f-60b0072ec8e6","rule":"uuid"}`

func TestStoredFormat(t *testing.T) {
	vm := &core.VM{
		Ref: core.Ref{Scope: "tenant-a", ID: "vm-1"}, Name: "vm-1", UUID: "7cdc1f83-c56c-4e5e-9f1f-60b0072ec8e6",
	}
	written := New("kubevirt", vm, core.ByUUID)
	assert.JSONEq(t, stored, written.String())

	for _, text := range []string{stored, `{"later":[1],` + stored[1:]} {
		read, err := Read(map[string]string{"hyperccm.io/vm": text})
		require.NoError(t, err)
		assert.Equal(t, written, read)
	}
}

func TestADamagedRecordIsNotAMissingOne(t *testing.T) {
	read, err := Read(nil)
	require.NoError(t, err)
	assert.Nil(t, read)
	tooLong := stored + strings.Repeat(" ", maxSize)
	for _, text := range []string{"", "null", "{}", "[]", stored[:20], `{"backend":"kubevirt","id":"vm-1"}`, tooLong} {
		_, err := Read(map[string]string{Annotation: text})
		assert.Error(t, err, text)
	}
}

func TestARecordKeepsTheFieldsOfALaterRelease(t *testing.T) {
	recorded := &Record{Backend: "lab", Scope: "eu", ID: "2"}
	const ours = `{"backend":"lab","scope":"eu","id":"2","name":"","rule":""`
	for earlier, want := range map[string]string{
		stored: ours + "}",
		"":     ours + "}",
		"null": ours + "}",
		`{"id":"1","Host":"a","later":{"n":12345678901234567890}}`: ours + `,"later":{"n":12345678901234567890}}`,
		`{"later":"` + strings.Repeat("x", maxSize-20) + `"}`:      ours + "}",
	} {
		assert.Equal(t, want, recorded.Over(earlier))
	}
}
