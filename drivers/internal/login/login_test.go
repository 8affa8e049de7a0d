package login

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWhenLoginsAreTried(t *testing.T) {
	refused, dropped := AfterRefusal(5*time.Second), Pauses{First: time.Second, Longest: 30 * time.Second}
	for name, c := range map[string]struct {
		failures []Pauses
		want     []int
	}{
		"refused":              {slices.Repeat([]Pauses{refused}, 6), []int{5, 15, 45, 135, 300, 300}},
		"dropped":              {[]Pauses{dropped, dropped, dropped, dropped, dropped}, []int{1, 3, 9, 27, 30}},
		"refused, then banned": {[]Pauses{refused, refused, refused, dropped, refused}, []int{5, 15, 45, 45, 135}},
	} {
		synctest.Test(t, func(t *testing.T) {
			var backoff Backoff
			var waited []int
			for _, pauses := range c.failures {
				backoff.Fail(assert.AnError, pauses)
				backoff.Fail(assert.AnError, pauses)
				seconds := 0
				for ; backoff.Err() != nil; seconds++ {
					time.Sleep(time.Second)
				}
				waited = append(waited, seconds)
			}
			assert.Equal(t, c.want, waited, name)

			backoff.Fail(assert.AnError, refused)
			backoff.Reset()
			assert.NoError(t, backoff.Err())
		})
	}
}
