package app

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheImageAnswersToEveryPreset(t *testing.T) {
	for _, path := range []string{"../Dockerfile", "../tools/dist/image.go"} {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		for name := range presets {
			assert.Regexp(t, `[ "]`+name+`[ ";]`, string(text), path)
		}
	}
}
