package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

// inspect runs a subcommand with every right in the guest cluster, and checks that
// it changed no Node and gave no Event.
func inspect(t *testing.T, guest *Guest, cloudConfig string, args ...string) (output string, exitCode int) {
	t.Helper()
	snapshot := func() string {
		var state []byte
		for _, path := range []string{"/api/v1/nodes", "/api/v1/namespaces/default/events"} {
			body, err := guest.Client.CoreV1().RESTClient().Get().AbsPath(path).DoRaw(t.Context())
			require.NoError(t, err)
			state = append(state, body[strings.Index(string(body), `"items"`):]...)
		}
		return string(state)
	}
	before := snapshot()
	command := Command(t, append(args, "--cloud-config="+WriteFile(t, "c", cloudConfig))...)
	command.Env = append([]string{"KUBECONFIG=" + WriteFile(t, "k", guest.AdminKubeconfig())}, guest.Env...)
	printed, _ := command.CombinedOutput()
	assert.Equal(t, before, snapshot())
	return string(printed), command.ProcessState.ExitCode()
}

func TestCheckAndNodesOnEveryPlatform(t *testing.T) {
	t.Parallel()
	secrets := regexp.MustCompile(`(token|password): \S+|` + pveSecret + `|` + armsim.Secret)
	for name, newStand := range stands {
		t.Run(name, func(t *testing.T) {
			s := newStand(t)
			providerID := s.create("new")
			s.Register(Kubelet{Name: "new", NodeIP: anIP[0]})
			s.Register(Kubelet{Name: "off", ProviderID: s.create("off"), Initialised: true, NotReady: true})
			s.stop("off")

			output, code := inspect(t, s.Guest, s.cloudConfig, "check")
			assert.Zero(t, code, output)
			assert.Contains(t, output, "2 VMs are visible")
			Eventually(t, func() error {
				output, code = inspect(t, s.Guest, s.cloudConfig, "nodes")
				return matches(`(?m)^off .* Stopped +taint `, output)
			})
			assert.Zero(t, code, output)
			assert.Regexp(t, `(?m)^new .* name .* initialise `, output)
			assert.Contains(t, output, "providerID "+providerID)

			words := strings.Fields(secrets.FindString(s.cloudConfig))
			secret := words[len(words)-1]
			output, code = inspect(t, s.Guest, s.cloudConfig, "check", "--offline", "-o", "json")
			assert.Zero(t, code, output)
			assert.Contains(t, output, `"driver": "`+name+`"`)
			assert.Contains(t, output, `"300ms"`)
			assert.NotContains(t, output, secret)

			for _, subcommand := range []string{"check", "nodes"} {
				output, code = inspect(t, s.Guest, strings.Replace(s.cloudConfig, secret, "wrong", 1), subcommand)
				assert.Equal(t, 1, code, output)
				assert.Regexp(t, `\(401|refused the user or the password`, output)
			}
		})
	}
}

func matches(pattern, text string) error {
	if !regexp.MustCompile(pattern).MatchString(text) {
		return fmt.Errorf("%s is not in:\n%s", pattern, text)
	}
	return nil
}

func TestCheckAndNodesNameTheCause(t *testing.T) {
	r := newKubeVirtRig(t)
	empty := newNamespace(t)
	for _, name := range []string{"twin-1", "twin-2"} {
		r.vms.Create(kubevirtsim.Machine{Name: name, Hostname: "twin", IPs: anIP})
	}
	r.vms.Create(kubevirtsim.Machine{Name: "wroker", GuestHostname: "\x1b]0;worker\a\u009b2J", IPs: anIP})
	r.Register(Kubelet{Name: "twin"})
	r.Register(Kubelet{Name: "worker"})
	r.Register(Kubelet{Name: "in-tree", Initialised: true})
	r.EditStatus("in-tree", func(node *v1.Node) {
		node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "10.0.0.9"}}
	})
	r.Register(Kubelet{Name: "old", ProviderID: "kubevirt://twin-1", Initialised: true, NotReady: true})
	r.Register(Kubelet{Name: "orphan", ProviderID: "kubevirt://orphan", Initialised: true, NotReady: true})
	cloudConfig := r.vms.CloudConfig() + "nodes: {deletionGrace: 0s}\n"

	for _, subcommand := range []string{"check", "nodes"} {
		output, code := inspect(t, r.Guest, cloudConfig, subcommand)
		assert.Equal(t, 1, code)
		causes := []string{
			"VMAmbiguous", "/twin-2", "without --cloud-provider=external",
			"grant get on virtualmachineinstances/guestosinfo",
		}
		for _, cause := range causes {
			assert.Contains(t, output, cause, subcommand)
		}
		output, _ = inspect(t, r.Guest, kubevirtsim.CloudConfig(r.vms.Kubeconfig(), empty.Name), subcommand)
		assert.Contains(t, output, "grant get, list and watch on virtualmachines", subcommand)
		output, code = inspect(t, r.Guest, empty.CloudConfig(), subcommand)
		assert.Equal(t, 1, code)
		assert.Regexp(t, `no VM is visible|No VM in namespace "`+empty.Name, output)
	}

	r.vms.Grant(r.vms.Name, kubevirtsim.AskGuests)
	// A command that waited out its timeout for the sake of an unmatched Node would never end here.
	output, _ := inspect(t, r.Guest, cloudConfig, "nodes", "worker", "--timeout=24h")
	assert.Regexp(t, `(?m)^name +worker +nothing +VM .*wroker`, output)
	assert.Contains(t, output, `\x1b]0;worker\a\u009b2J`)
	assert.NotRegexp(t, "[\x1b\a\u009b]", output)

	output, _ = inspect(t, r.Guest, cloudConfig, "nodes", "-o", "json")
	var printed struct {
		Nodes []struct{ Node, Action string }
	}
	require.NoError(t, json.Unmarshal([]byte(output), &printed), output)
	assert.Equal(t, "[{in-tree ignore} {old update} {orphan delete} {twin wait} {worker wait}]",
		fmt.Sprint(printed.Nodes))
	reviews := r.vms.Requests("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
	assert.Equal(t, r.vms.Requests(""), r.vms.Requests("GET ")+reviews, "nothing is written")

	_, code := inspect(t, r.Guest, cloudConfig, "nodes", "no-such-node")
	assert.Equal(t, 2, code)
}

func TestOfflineCheckOpensNoOtherFile(t *testing.T) {
	t.Parallel()
	for _, cloudConfig := range []string{
		"kubeconfig: /no/such/file",
		"clusters: [{region: r, url: 'https://127.0.0.1:1', " +
			"ca_file: /no/such/file, token_id: a@b!c, token_secret_file: /no/such/file}]",
		"{tenantId: t, aadClientId: c, subscriptionId: " + armsim.Subscription +
			", resourceGroup: g, aadClientCertPath: /no/such/file}",
	} {
		file := WriteFile(t, "c", cloudConfig)
		output, err := Command(t, "check", "--offline", "--cloud-config="+file).CombinedOutput()
		require.NoError(t, err, "%s", output)
		assert.Contains(t, string(output), "/no/such/file")
		assert.NotContains(t, string(output), "warning")
	}
}
