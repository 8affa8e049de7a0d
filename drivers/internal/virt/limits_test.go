package virt

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/hyperccm/hyperccm/core"
)

// answering returns a driver whose API server always gives the same body, and the count of its calls.
func answering(t *testing.T, variant Variant, body string) (*driver, *atomic.Int32) {
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(body))
	}))
	t.Cleanup(server.Close)
	d, err := newDriver(&rest.Config{Host: server.URL}, variant, options{namespace: "ns"})
	require.NoError(t, err)
	return d, &calls
}

func emptyList(next string) string {
	return fmt.Sprintf(`{"apiVersion":"kubevirt.io/v1","kind":"VirtualMachineList",
		"metadata":{"resourceVersion":"1","continue":%q},"items":[]}`, next)
}

func TestARepeatedContinueTokenIsRefusedAtOnce(t *testing.T) {
	d, calls := answering(t, defaultVariant(), emptyList("more"))
	_, err := d.List(t.Context(), "ns")
	require.ErrorContains(t, err, "has no end")
	assert.EqualValues(t, 2, calls.Load())
}

func TestAGuestsAnswerHasALimit(t *testing.T) {
	d, _ := answering(t, defaultVariant(), `{"hostname":"`+strings.Repeat("x", 3<<20)+`"}`)
	_, err := d.GuestHostname(t.Context(), core.VM{Name: "vm"})
	require.ErrorContains(t, err, "the limit is 2 MiB")
}

func TestAKubeconfigIsMeasuredBeforeItIsExpanded(t *testing.T) {
	aliases := "a: &a " + strings.Repeat("x", 100_000) + "\nb: [" + strings.Repeat("*a,", 20_000) + "]"
	_, _, err := open(inline(testKubeconfig + aliases))
	require.ErrorContains(t, err, "it has 1907 MiB, and the limit is 4 MiB")
}

func TestReadsByUIDShareAList(t *testing.T) {
	variant := defaultVariant()
	variant.IDIsUID = true
	d, calls := answering(t, variant, emptyList(""))
	since := time.Now()
	for range 50 {
		_, err := d.GetSince(t.Context(), d.ref(uuid.NewString()), since)
		require.ErrorIs(t, err, core.ErrGone)
	}
	assert.EqualValues(t, 1, calls.Load())

	_, err := d.Get(t.Context(), d.ref(uuid.NewString()))
	require.ErrorIs(t, err, core.ErrGone)
	assert.EqualValues(t, 2, calls.Load(), "the VM may be newer than that list")
}
