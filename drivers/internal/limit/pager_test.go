package limit

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPagerRefusesTheFirstTokenThatItHasHad(t *testing.T) {
	for _, tokens := range [][]string{{"a", "a"}, {"a", "b", "a"}, {"a", "b", "c", "b"}} {
		var pager Pager
		last := len(tokens) - 1
		for _, token := range tokens[:last] {
			require.NoError(t, pager.Check(token, 0), tokens)
		}
		require.ErrorContains(t, pager.Check(tokens[last], 0), "has no end", tokens)
	}
}

func TestAListMayReachItsLimitsButNotPassThem(t *testing.T) {
	var pager Pager
	for page := 1; page < Pages; page++ {
		require.NoError(t, pager.Check(strconv.Itoa(page), Items))
	}
	require.NoError(t, pager.Check("", Items))
	require.ErrorContains(t, pager.Check("", Items+1), "more than 100000 items")
	require.ErrorContains(t, pager.Check("one more", Items), "has not ended after 1000 pages")
}
