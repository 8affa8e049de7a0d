package objects

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

func TestARepeatedContinueTokenIsRefusedAtOnce(t *testing.T) {
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "ServiceList", "metadata": {"continue": "more"}, "items": []}`)
	}))
	defer server.Close()
	client := dynamic.NewForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1})
	store := New(client, v1.SchemeGroupVersion.WithResource("services"), "Service", "vms")

	_, err := store.ListLive(t.Context(), nil)
	require.ErrorContains(t, err, "has no end")
	assert.EqualValues(t, 2, calls.Load())
}
