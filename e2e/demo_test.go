package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDemo(t *testing.T) {
	t.Parallel()
	binary := filepath.Join(t.TempDir(), "demo")
	output, err := exec.CommandContext(t.Context(), "go", "build", "-o", binary, "./demo").CombinedOutput()
	require.NoError(t, err, "%s", output)

	for platform, rules := range map[string]string{
		"kubevirt":  "providerID instanceID uuid name hostname guestHostname",
		"harvester": "providerID instanceID uuid name hostname guestHostname",
		"azure":     "providerID instanceID uuid name hostname",
		"proxmox":   "providerID instanceID uuid name guestHostname",
		"vsphere":   "providerID instanceID uuid name hostname guestHostname",
		"libvirt":   "providerID instanceID uuid name",
	} {
		t.Run(platform, func(t *testing.T) {
			t.Parallel()
			if platform == "libvirt" {
				needLibvirtd(t)
			}
			scratch := t.TempDir()
			demo := exec.CommandContext(t.Context(), binary, "-platform="+strings.TrimPrefix(platform, "kubevirt"))
			demo.Env = append(os.Environ(), "TMPDIR="+scratch)
			output, err := demo.CombinedOutput()
			require.NoError(t, err, "%s", output)

			for rule := range strings.FieldsSeq(rules) {
				assert.Regexp(t, platform+`://\S+ +`+rule+` `, string(output))
			}
			assert.Regexp(t, `The volume is attached to charlie, \d+ s after the VM's end`, string(output))
			if platform == "kubevirt" { // The default, which ends with five platforms.
				assert.Regexp(t, `on-azure +azure://.*\n +on-harvester +harvester://.*\n`+
					` +on-kubevirt +kubevirt://.*\n +on-proxmox +proxmox://.*\n +on-vsphere +vsphere://`,
					string(output))
			}
			left, err := os.ReadDir(scratch)
			require.NoError(t, err)
			assert.Empty(t, left, "the demo cleans up after itself")
		})
	}
}
