package objects

import (
	"reflect"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/tools/cache"
)

// watched is the feed.Copy of a Store. It holds the objects by their names.
type watched struct {
	objects cache.ThreadSafeStore
	changed func(*Object)
	failed  func(error)
	listed  atomic.Bool
	// tried is closed, by noteTried, once the first list has ended in any way.
	tried     chan struct{}
	noteTried func()
}

func newWatched() *watched {
	tried := make(chan struct{})
	return &watched{
		objects:   cache.NewThreadSafeStore(cache.Indexers{}, cache.Indices{}),
		tried:     tried,
		noteTried: sync.OnceFunc(func() { close(tried) }),
	}
}

func (w *watched) get(name string) *Object {
	item, _ := w.objects.Get(name)
	object, _ := item.(*Object)
	return object
}

// Replace reports only the objects that differ. It compares their contents, because a restored etcd reuses versions.
func (w *watched) Replace(all []*Object) {
	var changed []*Object
	byName := make(map[string]any, len(all))
	for _, object := range all {
		byName[object.GetName()] = object
		if !reflect.DeepEqual(object, w.get(object.GetName())) {
			changed = append(changed, object)
		}
	}
	for _, name := range w.objects.ListKeys() {
		if byName[name] == nil {
			changed = append(changed, w.get(name))
		}
	}
	w.objects.Replace(byName, "")
	w.listed.Store(true)
	w.noteTried()
	for _, object := range changed {
		w.changed(object)
	}
}

func (w *watched) Put(object *Object) {
	w.objects.Update(object.GetName(), object)
	w.changed(object)
}

func (w *watched) Remove(object *Object) {
	w.objects.Delete(object.GetName())
	w.changed(object)
}

func (w *watched) Status(err error) {
	w.noteTried()
	if err != nil {
		w.failed(err)
	}
}
