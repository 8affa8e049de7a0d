package e2e

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

func TestTheCloudConfigComesFromASecretAndRotates(t *testing.T) {
	r := newKubeVirtRig(t)
	const fromSecret = "--cloud-config-secret-name=cloud"
	kubeconfig := "--kubeconfig=" + r.KubeconfigWith(Rule("get", "", "secrets"),
		Rule("*", "", "nodes nodes/status services events configmaps"),
		Rule("create", "authorization.k8s.io", "subjectaccessreviews"))
	refusal := func(flags ...string) string {
		output, err := Command(t, append(flags, fromSecret)...).CombinedOutput()
		require.Error(t, err)
		return string(output)
	}
	assert.Contains(t, refusal(kubeconfig), "Secret kube-system/cloud: it does not exist; create it")
	secret := &v1.Secret{
		ObjectMeta: InSystem("cloud"),
		StringData: map[string]string{"cloud-config": r.vms.CloudConfig()},
	}
	require.NoError(t, r.Objects.Create(t.Context(), secret))
	t.Cleanup(func() { assert.NoError(t, r.Objects.Delete(context.WithoutCancel(t.Context()), secret)) })
	assert.Contains(t, refusal(kubeconfig, "--cloud-config-key=azure.json"),
		`no key "azure.json"; set --cloud-config-key to one of ["cloud-config"]`)
	assert.Contains(t, refusal("--kubeconfig="+r.KubeconfigFor("hyperccm")), "grant hyperccm get on this Secret")

	ccm := r.Run(Binary(),
		append(quickFlags, kubeconfig, fromSecret, "--cloud-config=", "--enable-dynamic-reloading=true")...)
	r.join("first")
	output, err := Command(t, "nodes", kubeconfig, fromSecret).CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Contains(t, string(output), "first")

	edit(t, r.Objects, secret, func(s *v1.Secret) { s.Data = nil })
	awaitNotInForce(t, ccm, "Invalid", true)
	r.vms.Revoke()
	edit(t, r.Objects, secret, func(s *v1.Secret) {
		s.StringData = map[string]string{"cloud-config": r.vms.CloudConfig()}
	})
	awaitNotInForce(t, ccm, "Invalid", false)
	r.join("second")
	assert.NotContains(t, ccm.Log(), r.vms.Token)
}
