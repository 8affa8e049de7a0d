package kube

import (
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
)

func TestDeduplicator(t *testing.T) {
	a, b := Event{v1.EventTypeWarning, "A", "a"}, Event{v1.EventTypeWarning, "B", "b"}
	for name, c := range map[string]struct {
		sets  [][]Event
		given []string
	}{
		"one that stays":        {[][]Event{{a}, {a}, {a}}, []string{"Warning A a"}},
		"one that joins":        {[][]Event{{a}, {a, b}, {b}}, []string{"Warning A a", "Warning B b"}},
		"one that returns":      {[][]Event{{a}, nil, {a}}, []string{"Warning A a", "Warning A a"}},
		"a message that varies": {[][]Event{{a}, {{a.Type, a.Reason, "z"}}}, []string{"Warning A a", "Warning A z"}},
	} {
		t.Run(name, func(t *testing.T) {
			recorder := record.NewFakeRecorder(10)
			deduplicator := NewDeduplicator(recorder)
			for _, events := range c.sets {
				deduplicator.Set(&v1.Node{ObjectMeta: metav1.ObjectMeta{UID: "1"}}, events...)
			}
			close(recorder.Events)
			var given []string
			for event := range recorder.Events {
				given = append(given, event)
			}
			assert.Equal(t, c.given, given)
		})
	}
}
