package core

import (
	"encoding/json"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestFields(t *testing.T) {
	for _, c := range []struct {
		before, after string
		want          []FieldChange
	}{
		{`{"a": {"b": 1}}`, `{"a": {"b": 1}, "c": {}, "d": []}`, nil},
		{`null`, `{"a": {"b": "x"}}`, []FieldChange{{Path: "a.b", To: "x"}}},
		{
			`{"a": {"b.c/d": "x"}}`, `{"a": {"e": ""}}`,
			[]FieldChange{{Path: "a.e", To: `""`}, {Path: "a[b.c/d]", From: "x"}},
		},
		{`{"a": ["x", "y"]}`, `{"a": ["y"]}`, []FieldChange{{Path: "a", From: `["x","y"]`, To: `["y"]`}}},
		{
			`{"a": [{"name": "x", "n": 1}, {"name": "y"}]}`, `{"a": [{"name": "y"}, {"name": "x", "n": 2}]}`,
			[]FieldChange{{Path: "a[x].n", From: "1", To: "2"}},
		},
	} {
		got := ChangedFields(json.RawMessage(c.before), json.RawMessage(c.after))
		assert.Equal(t, c.want, got, "%s to %s", c.before, c.after)
	}
}

func TestHistoryHoldsBackOnlyARepeatedWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := NewWriteHistory()
		to := func(value string) []FieldChange { return []FieldChange{{Path: "port", To: value}} }
		for _, value := range []string{"a", "b", "a", "b", "a", "b", "secret", "secret", "secret"} {
			assert.NoError(t, h.Check("web", to(value)))
			h.Wrote("web", to(value))
		}
		assert.NoError(t, h.Check("other", to("secret")))
		for _, seconds := range []time.Duration{2, 4, 8, 16, 32, 64, 120, 120} {
			time.Sleep(seconds*time.Second - time.Millisecond)
			if err := h.Check("web", to("secret")); assert.ErrorContains(t, err, "web (port)") {
				assert.NotContains(t, err.Error(), "secret")
			}
			time.Sleep(time.Millisecond)
			assert.NoError(t, h.Check("web", to("secret")))
			h.Wrote("web", to("secret"))
		}
		time.Sleep(time.Hour)
		assert.NoError(t, h.Undone("web", to("secret")))
	})
}
