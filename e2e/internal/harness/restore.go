package harness

import (
	"os"

	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// Restorable is a Cluster whose etcd can be put back to an earlier state, revision included.
type Restorable struct {
	*Cluster
	t T
}

// StartRestorable starts a cluster that ends with the test.
func StartRestorable(t T, crds ...*apiextensionsv1.CustomResourceDefinition) Restorable {
	t.Helper()
	cluster, err := startCluster(func(plane *envtest.ControlPlane) {
		// envtest removes the directories of its own making at each stop.
		plane.Etcd = &envtest.Etcd{DataDir: t.TempDir()}
		plane.GetAPIServer().CertDir = t.TempDir()
	}, crds...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, cluster.Stop()) })
	return Restorable{Cluster: cluster, t: t}
}

// BackUp copies etcd's data, and returns what restores it. Each restarts the API server.
func (r Restorable) BackUp() (restore func()) {
	r.t.Helper()
	etcd := r.environment.ControlPlane.Etcd
	backup := r.t.TempDir()
	r.whileStopped(func() { require.NoError(r.t, os.CopyFS(backup, os.DirFS(etcd.DataDir))) })
	return func() { r.whileStopped(func() { etcd.DataDir = backup }) }
}

func (r Restorable) whileStopped(do func()) {
	r.t.Helper()
	plane := &r.environment.ControlPlane
	require.NoError(r.t, plane.APIServer.Stop())
	require.NoError(r.t, plane.Etcd.Stop())
	do()
	require.NoError(r.t, plane.Etcd.Start())
	require.NoError(r.t, plane.APIServer.Start())
}
