package objects

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/dryrun"
)

func TestAnEditKeepsTheFieldsOfANewerRelease(t *testing.T) {
	var stored Object
	require.NoError(t, stored.UnmarshalJSON([]byte(`{"apiVersion": "v1", "kind": "Service",
		"metadata": {"name": "web"}, "spec": {"future": 1, "loadBalancerIP": "192.0.2.1"}}`)))
	client := dynamic.NewForConfigOrDie(&rest.Config{Host: "127.0.0.1:1"})
	store := New(client, v1.SchemeGroupVersion.WithResource("services"), "Service", "vms")
	ctx, journal := dryrun.Begin(t.Context())
	_, err := Edit(ctx, store, &stored, func(s *v1.Service) { s.Spec.LoadBalancerIP = "" })
	require.NoError(t, err)
	fields := []core.FieldChange{{Path: "spec.loadBalancerIP", From: "192.0.2.1"}}
	assert.Equal(t, []core.Change{{Object: "Service vms/web", Verb: core.Update, Fields: fields}}, journal.Changes())
}
