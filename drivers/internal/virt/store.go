package virt

import (
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// store is the feed.Copy of one resource. It holds the trimmed objects, and knows whether they are current.
type store[T metav1.Object] struct {
	trim func(T) T
	// changed and statusChanged are called with mu held.
	changed       func(name string)
	statusChanged func()

	mu       *sync.Mutex
	objects  map[string]T
	watching bool
	err      error
}

func newStore[T metav1.Object](r resource[T], mu *sync.Mutex, changed func(string), statusChanged func()) *store[T] {
	return &store[T]{trim: r.trim, mu: mu, changed: changed, statusChanged: statusChanged, objects: map[string]T{}}
}

// Replace takes objects that were trimmed page by page.
func (s *store[T]) Replace(all []T) {
	objects := make(map[string]T, len(all))
	for _, object := range all {
		objects[object.GetName()] = object
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.objects
	s.objects = objects
	for name := range objects {
		delete(before, name)
		s.changed(name)
	}
	for name := range before {
		s.changed(name)
	}
}

func (s *store[T]) Put(object T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects[object.GetName()] = s.trim(object)
	s.changed(object.GetName())
}

func (s *store[T]) Remove(object T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.objects, object.GetName())
	s.changed(object.GetName())
}

func (s *store[T]) Status(err error) {
	if err != nil {
		err = explainRead(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watching = err == nil
	s.err = err
	s.statusChanged()
}
