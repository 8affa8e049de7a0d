package feed

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// server keeps a history, in which the version of an event is its place. As kube-apiserver
// does, it opens a watch from a version that it has yet to reach, and sends nothing until then.
type server struct {
	mu      sync.Mutex
	history []watch.Event
	stream  *watch.RaceFreeFakeWatcher
	from    int
	// hangs keeps a watch open past its time, as a connection to a lost machine does.
	hangs   bool
	refusal error
	lists   int
}

// write sets an object's value, or with "" deletes it.
func (s *server) write(name, value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	meta := metav1.ObjectMeta{Name: name, ResourceVersion: strconv.Itoa(len(s.history) + 1)}
	event := watch.Event{Type: watch.Modified, Object: &v1.Secret{ObjectMeta: meta, Type: v1.SecretType(value)}}
	if value == "" {
		event.Type = watch.Deleted
	}
	s.add(event)
}

// advance lets changes to other resources raise the version.
func (s *server) advance(changes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for range changes {
		meta := metav1.ObjectMeta{ResourceVersion: strconv.Itoa(len(s.history) + 1)}
		s.add(watch.Event{Type: watch.Bookmark, Object: &v1.Secret{ObjectMeta: meta}})
	}
}

func (s *server) add(event watch.Event) {
	s.history = append(s.history, event)
	if s.stream != nil && len(s.history) > s.from {
		s.stream.Action(event.Type, event.Object)
	}
}

// restore goes back to a version. The open watch, which it returns, hears no more.
func (s *server) restore(version int) *watch.RaceFreeFakeWatcher {
	s.mu.Lock()
	defer s.mu.Unlock()
	open := s.stream
	s.history = s.history[:version]
	s.stream = nil
	return open
}

func (s *server) page(_ context.Context, options metav1.ListOptions) ([]*v1.Secret, metav1.ListMeta, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if options.Limit > 1 {
		s.lists++
	}
	objects := map[string]*v1.Secret{}
	for _, event := range s.history {
		object := event.Object.(*v1.Secret)
		delete(objects, object.Name)
		selected := options.FieldSelector == "" || strings.HasSuffix(options.FieldSelector, "="+object.Name)
		if event.Type == watch.Modified && selected {
			objects[object.Name] = object
		}
	}
	meta := metav1.ListMeta{ResourceVersion: strconv.Itoa(len(s.history))}
	return slices.Collect(maps.Values(objects)), meta, s.refusal
}

func (s *server) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.from, _ = strconv.Atoi(options.ResourceVersion)
	s.stream = watch.NewRaceFreeFake()
	for _, event := range s.history[min(s.from, len(s.history)):] {
		s.stream.Action(event.Type, event.Object)
	}
	context.AfterFunc(ctx, s.stream.Stop)
	if !s.hangs {
		time.AfterFunc(time.Duration(*options.TimeoutSeconds)*time.Second, s.stream.Stop)
	}
	return s.stream, nil
}

func (s *server) listed() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lists
}

// values is a Copy. It is read only while Follow is blocked.
type values struct {
	byName map[string]string
	err    error
}

func (v *values) Put(object *v1.Secret)    { v.byName[object.Name] = string(object.Type) }
func (v *values) Remove(object *v1.Secret) { delete(v.byName, object.Name) }
func (v *values) Status(err error)         { v.err = err }

func (v *values) Replace(all []*v1.Secret) {
	v.byName = map[string]string{}
	for _, object := range all {
		v.Put(object)
	}
}

func follow(t *testing.T, s *server) *values {
	copied := &values{}
	go Source[*v1.Secret]{Page: s.page, Watch: s.watch}.Follow(t.Context(), copied, 3*time.Second)
	pass(time.Second)
	return copied
}

func pass(period time.Duration) {
	time.Sleep(period)
	synctest.Wait()
}

func TestAHealthyWatchIsRenewedWithoutAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{}
		s.advance(1)
		copied := follow(t, s)
		for _, change := range [][2]string{{"a", "1"}, {"b", "2"}, {"a", ""}, {"b", "3"}} {
			pass(5 * time.Minute)
			s.write(change[0], change[1])
			s.advance(3)
		}
		pass(5 * time.Minute)
		assert.Equal(t, map[string]string{"b": "3"}, copied.byName)
		assert.Equal(t, 1, s.listed())
	})
}

func TestARestoreIsFollowed(t *testing.T) {
	// Where the server overtakes us with the newest object intact, only the way that the watch ends can tell.
	for name, c := range map[string]struct {
		sinceBackup  func(*server)
		sinceRestore int
		breaks, hang bool
	}{
		"the watch breaks off":      {sinceRestore: 50, breaks: true},
		"the watch hangs":           {sinceRestore: 50, hang: true},
		"the server is behind":      {},
		"a change is undone":        {sinceRestore: 50, sinceBackup: func(s *server) { s.write("a", "lost") }},
		"a new object is undone":    {sinceRestore: 50, sinceBackup: func(s *server) { s.write("c", "lost") }},
		"a deletion is undone":      {sinceRestore: 50, sinceBackup: func(s *server) { s.write("a", "") }},
		"a listed change is undone": {sinceRestore: 50, sinceBackup: func(s *server) { relistAfter(s, "a", "lost") }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &server{hangs: c.hang}
				s.write("b", "old")
				s.write("a", "old")
				copied := follow(t, s)
				s.advance(10)
				if c.sinceBackup != nil {
					c.sinceBackup(s)
				}
				pass(time.Second)

				open := s.restore(2)
				s.write("b", "new")
				s.advance(c.sinceRestore)
				if c.breaks {
					open.Stop()
					pass(time.Second)
				} else {
					pass(3 * time.Minute)
				}
				assert.Equal(t, map[string]string{"a": "old", "b": "new"}, copied.byName)
			})
		})
	}
}

// relistAfter makes a change that the copy learns of from a list.
func relistAfter(s *server, name, value string) {
	s.stream.Stop()
	s.write(name, value)
}

func TestARefusalIsReportedAndRetriedEverMoreSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{refusal: errors.New("denied")}
		s.write("a", "1")
		copied := follow(t, s)
		pass(time.Minute)
		require.ErrorIs(t, copied.err, s.refusal)
		assert.InDelta(t, 21, s.listed(), 5)

		s.mu.Lock()
		s.refusal = nil
		s.mu.Unlock()
		pass(5 * time.Second)
		require.NoError(t, copied.err)
		assert.Equal(t, map[string]string{"a": "1"}, copied.byName)
	})
}
