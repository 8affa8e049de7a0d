package e2e

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

// distDir is outside the checkout. TestMain removes it.
var distDir = filepath.Join(os.TempDir(), fmt.Sprint("hyperccm-dist-", os.Getpid()))

var makeDist = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("make", "-s", "-C", Root(), "-o", "build", "-o", "packager", "dist",
		"ARCHES="+runtime.GOARCH, "DIST="+distDir).CombinedOutput()
})

// unpack extracts a file of `make dist`, or any other archive, into a new folder.
func unpack(t *testing.T, pattern string) string {
	if runtime.GOOS != "linux" {
		t.Skip("the packaged binaries are for Linux")
	}
	output, err := makeDist()
	require.NoError(t, err, "%s", output)
	paths, _ := filepath.Glob(pattern)
	require.Len(t, paths, 1)
	dir := t.TempDir()
	output, err = exec.CommandContext(t.Context(), "tar", "-xf", paths[0], "-C", dir).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return dir
}

// unpackImage follows the OCI layout as a container runtime would, and returns
// the image's files and its entry point.
func unpackImage(t *testing.T) (root, entrypoint string) {
	layout := unpack(t, distDir+"/*-image.tar")
	type descriptor struct{ Digest string }
	read := func(path string) (blob struct {
		Manifests, Layers []descriptor
		Config            struct {
			descriptor
			Entrypoint []string
		}
	}) {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &blob))
		return blob
	}
	at := func(d descriptor) string {
		return filepath.Join(layout, "blobs", strings.Replace(d.Digest, ":", "/", 1))
	}
	manifest := read(at(read(at(read(layout + "/index.json").Manifests[0])).Manifests[0]))
	return unpack(t, at(manifest.Layers[0])), read(at(manifest.Config.descriptor)).Config.Entrypoint[0]
}

func TestPackagedBinariesInitialiseANode(t *testing.T) {
	s := stands["kubevirt"](t)
	image, entrypoint := unpackImage(t)
	binaries := map[string]string{"image": image + entrypoint, "archive": unpack(t, distDir+"/*.tar.gz") + "/hyperccm"}
	for name, binary := range binaries {
		s.create(name)
		s.Register(Kubelet{Name: name})
		ccm := s.Run(binary, "--cloud-config="+WriteFile(t, "c", s.cloudConfig),
			"--kubeconfig="+s.KubeconfigFor("hyperccm"), "--leader-elect=false")
		s.Await(name, Initialised)
		ccm.Stop()
	}

	roots, err := os.ReadFile(image + "/etc/ssl/certs/ca-certificates.crt")
	require.NoError(t, err)
	assert.True(t, x509.NewCertPool().AppendCertsFromPEM(roots))
	sums, err := os.ReadFile(distDir + "/SHA256SUMS")
	require.NoError(t, err)
	assert.Equal(t, 3, strings.Count(string(sums), "\n"), "a binary, the chart and the image")
	for line := range strings.Lines(string(sums)) {
		content, err := os.ReadFile(filepath.Join(distDir, strings.Fields(line)[1]))
		require.NoError(t, err)
		assert.Equal(t, strings.Fields(line)[0], fmt.Sprintf("%x", sha256.Sum256(content)))
	}
}

// Each case has the command, arguments and guest RBAC of that CCM's own manifest.
func TestImageSwapsIntoEachCCMsDeployment(t *testing.T) {
	t.Parallel()
	leases := Rule("get create update", "coordination.k8s.io", "leases")
	events := Rule("create patch update", "", "events")
	for name, c := range map[string]struct {
		command, args string
		rights        []rbacv1.PolicyRule
	}{
		// Cluster API gives it the guest cluster's admin kubeconfig.
		"kubevirt": {
			"kubevirt-cloud-controller-manager",
			"--cloud-provider=kubevirt --cluster-name=demo --authentication-skip-lookup=true", nil,
		},
		"harvester": {"harvester-cloud-provider", "--cluster-name=demo", []rbacv1.PolicyRule{
			Rule("get list watch create update patch", "", "services nodes events"),
			Rule("update patch", "", "services/status nodes/status"), leases,
		}},
		"proxmox": {
			"proxmox-cloud-controller-manager",
			"--v=2 --cloud-provider=proxmox --controllers=cloud-node,cloud-node-lifecycle " +
				"--leader-elect-resource-name=cloud-controller-manager-proxmox " +
				"--use-service-account-credentials --authorization-always-allow-paths=/healthz,/livez,/readyz,/metrics",
			[]rbacv1.PolicyRule{
				leases, events, Rule("get list watch update patch delete", "", "nodes"),
				Rule("patch", "", "nodes/status"),
				Rule("create get", "", "serviceaccounts"), Rule("create", "", "serviceaccounts/token"),
			},
		},
		"vsphere": {
			"vsphere-cloud-controller-manager", "--v=2 --cloud-provider=vsphere",
			[]rbacv1.PolicyRule{
				leases, events, Rule("*", "", "nodes"), Rule("patch", "", "nodes/status"),
				Rule("list patch update watch", "", "services"), Rule("patch", "", "services/status"),
				Rule("create get list watch update", "", "serviceaccounts"), Rule("get list watch", "", "secrets"),
			},
		},
		"azure": {
			"../usr/local/bin/cloud-controller-manager",
			"--allocate-node-cidrs=true --cloud-provider=azure --cluster-cidr=10.244.0.0/16 " +
				"--cluster-name=demo --configure-cloud-routes=true " +
				"--controllers=*,-cloud-node --enable-dynamic-reloading=false --leader-elect=true " +
				"--route-reconciliation-period=10s --v=2",
			[]rbacv1.PolicyRule{
				leases, events, Rule("*", "", "nodes"), Rule("patch", "", "nodes/status"),
				Rule("list patch update watch", "", "services services/status"),
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := stands[name](t)
			image, _ := unpackImage(t)
			kubeconfig := WriteFile(t, "admin", s.AdminKubeconfig())
			if c.rights != nil {
				kubeconfig = s.KubeconfigWith(c.rights...)
			}
			s.register(name == "azure")
			ccm := s.Run(image+"/bin/"+c.command,
				append(strings.Fields(c.args), "--cloud-config="+WriteFile(t, "c", s.cloudConfig),
					"--kubeconfig="+kubeconfig)...)
			if name == "azure" {
				s.Await("deleted", hasPodCIDRs)
			}
			s.stopAndDelete()
			if name == "harvester" {
				s.AwaitWarning("deleted", "DeletingNodeFailed") // Its role cannot delete Nodes.
			} else {
				s.AwaitDeleted("deleted")
			}
			assert.Equal(t, name == "azure",
				strings.Contains(ccm.Log(), "another one must give Nodes their providerID"))
		})
	}
}

func TestOldFlagsThatCannotBeHonouredNameTheCure(t *testing.T) {
	t.Parallel()
	azure := filepath.Join(t.TempDir(), "cloud-controller-manager")
	require.NoError(t, os.Symlink(Binary(), azure))
	allocating := "--allocate-node-cidrs --cloud-config=" + WriteFile(t, "c",
		"{subscriptionId: "+armsim.Subscription+", resourceGroup: g, useManagedIdentityExtension: true}")
	cidr := allocating + " --cluster-cidr="
	const cloudAllocator = "--cidr-allocator-type=CloudAllocator"
	for args, cure := range map[string]string{
		"--cloud-config=" + WriteFile(t, "c", "namespace: demo"): "--cloud-provider says azure",
		allocating:                       "needs --cluster-cidr",
		cidr + "10.244.0.0/25":           "10.244.0.0/25 is too small for one Node's /24",
		cidr + "10.0.0.0/16,10.1.0.0/16": "at most one IPv4 and one IPv6",
		cidr + "fd00::/48 --node-cidr-mask-size-ipv6=wide": "write a prefix length, such as 64",
		cidr + "10.0.0.0/16 " + cloudAllocator:             cloudAllocator + " is not supported",
	} {
		command := Command(t, strings.Fields(args)...)
		command.Path, command.Args[0] = azure, azure
		output, err := command.CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(output), cure)
	}
}
