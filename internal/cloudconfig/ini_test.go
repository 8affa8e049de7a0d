package cloudconfig

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnINIValueIsReadAsGcfgReadsIt(t *testing.T) {
	for written, want := range map[string]string{
		`plain words`:       "plain words",
		`before ; comment`:  "before",
		`before # comment`:  "before",
		`"a;b#c" ; comment`: "a;b#c",
		`" padded "`:        " padded ",
		`"domain\\user"`:    `domain\user`,
		`"say \"hi\""`:      `say "hi"`,
		`0123`:              "0123",
	} {
		settings, _, _, err := decode("; A comment.\n[Labels]\nkey = " + written + "\n")
		require.NoError(t, err, written)
		assert.Equal(t, map[string]string{"key": want}, settings.Labels, written)
	}
}

func TestALaterINISectionExtendsAnEarlierOne(t *testing.T) {
	_, nodes, warnings, err := decode("[Nodes]\nconfirm-after = 1m\nadopt\n[nodes]\nConfirmAfter = 2m\n")
	require.NoError(t, err)
	assert.Empty(t, warnings)
	assert.True(t, nodes.Adopt, "a key with no value is true")
	assert.Equal(t, 2*time.Minute, nodes.ConfirmAfter)
}

func TestBadININamesTheLineAndNeverTheValue(t *testing.T) {
	for _, line := range []string{`key = "SECRET`, `key = SEC\RET`, `key SECRET`, `[Labels "SECRET"`, `= SECRET`} {
		_, _, _, err := decode("[Labels]\n\n" + line + "\n")
		require.ErrorContains(t, err, "f:3: invalid INI", line)
		assert.NotContains(t, err.Error(), "RET", line)
	}
}
