package azure

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

func TestAListWhoseLinksFormACycleIsRefusedAtOnce(t *testing.T) {
	for _, collection := range []string{"/virtualmachines", "/virtualmachinescalesets"} {
		l := newLab(t, armsim.Options{})
		var pages atomic.Int32
		l.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if !strings.HasSuffix(strings.ToLower(r.URL.Path), collection) {
				next.ServeHTTP(w, r)
				return
			}
			link := l.URL() + r.URL.Path + "?page=" + strconv.Itoa(int(pages.Add(1)%2))
			fmt.Fprintf(w, `{"value": [], "nextLink": %q}`, link)
		})
		_, err := l.list()
		require.ErrorContains(t, err, "has no end", collection)
		assert.EqualValues(t, 3, pages.Load(), collection)
	}
}
