package snapshot

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/fake"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func TestIndexForgetsOldKeys(t *testing.T) {
	index := NewIndex()
	vm := fake.VM("eu", "1", fake.UUIDA)
	vm.Name, vm.Hostname, vm.UUIDDue = "Old", "old.example.com", true
	assert.True(t, index.Put(vm, now))
	assert.False(t, index.Put(vm, now))
	assert.Len(t, index.ByName("OLD"), 1)
	assert.Len(t, index.ByHostname("old"), 1)

	vm.Name, vm.Hostname, vm.UUID, vm.UUIDDue = "new", "", "", false
	assert.True(t, index.Put(vm, now))
	assert.Len(t, index.ByName("new"), 1)
	for _, stale := range [][]*core.VM{
		index.ByName("old"), index.ByHostname("old"), index.ByUUID(fake.UUIDA), index.ByUUID(""), index.ByHostname(""), index.UUIDUnread(),
	} {
		assert.Empty(t, stale)
	}
}

func TestWhenAKubeletReports(t *testing.T) {
	for name, c := range map[string]struct {
		node fake.Node
		want bool
	}{
		"Ready":                   {fake.Node{Status: v1.ConditionTrue, HeartbeatAge: time.Hour}, true},
		"a late report":           {fake.Node{Status: v1.ConditionFalse, HeartbeatAge: 7*time.Minute + 40*time.Second}, true},
		"a missed report":         {fake.Node{Status: v1.ConditionFalse, HeartbeatAge: 10 * time.Minute}, false},
		"a clock that runs ahead": {fake.Node{Status: v1.ConditionFalse, HeartbeatAge: -time.Hour}, true},
		"Unknown":                 {fake.Node{Status: v1.ConditionUnknown}, false},
	} {
		assert.Equal(t, c.want, NewNode(c.node.Object(now), now).Reports(now), name)
	}

	behind := fake.Node{Status: v1.ConditionFalse, HeartbeatAge: time.Hour}
	later := now.Add(5 * time.Minute)
	assert.True(t, NewNode(behind.Object(now), now).WithObject(behind.Object(later), later).Reports(later), "a clock that runs behind")

	never := behind.Object(now)
	never.Status.Conditions[0].LastHeartbeatTime = metav1.Time{}
	assert.False(t, NewNode(never, now).Reports(now), "no heartbeat")
}
