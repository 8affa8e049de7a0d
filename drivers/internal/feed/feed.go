// Package feed keeps a copy of one resource of a Kubernetes API server current.
//
// client-go's Reflector resumes a watch at the last version that it saw, whatever has happened since. When
// etcd is restored, versions go back and are given out again, and such a watch silently misses changes.
package feed

import (
	"context"
	"math"
	"time"

	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

const (
	// CallTimeout bounds the wait for one answer.
	CallTimeout = 15 * time.Second
	// watchLife bounds how long a watch can stall unnoticed.
	watchLife = 2 * time.Minute
	// pageSize bounds how many whole objects are in memory at once.
	pageSize = 500
)

// Source is one resource in one namespace.
type Source[T metav1.Object] struct {
	Page  Page[T]
	Watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Page reads one page of a list.
type Page[T metav1.Object] func(context.Context, metav1.ListOptions) ([]T, metav1.ListMeta, error)

type objectList interface {
	runtime.Object
	metav1.ListInterface
}

// PageOf adapts the List method of a client whose items are of type T.
func PageOf[T metav1.Object, L objectList](read func(context.Context, metav1.ListOptions) (L, error)) Page[T] {
	return func(ctx context.Context, options metav1.ListOptions) (items []T, _ metav1.ListMeta, _ error) {
		list, err := read(ctx, options)
		if err != nil {
			return nil, metav1.ListMeta{}, err
		}
		err = apimeta.EachListItem(list, func(item runtime.Object) error {
			items = append(items, item.(T))
			return nil
		})
		return items, metav1.ListMeta{ResourceVersion: list.GetResourceVersion(), Continue: list.GetContinue()}, err
	}
}

// Copy is what Follow keeps current. Its methods are called one at a time.
type Copy[T metav1.Object] interface {
	Replace(all []T)
	Put(object T)
	Remove(object T)
	// Status says that a watch has opened (nil), or why a list or a watch was refused.
	Status(err error)
}

// List reads every page, and also returns the version that the list is of. The selector may be empty.
func (s Source[T]) List(ctx context.Context, labelSelector string) (all []T, version string, err error) {
	options := metav1.ListOptions{Limit: pageSize, LabelSelector: labelSelector}
	var pager limit.Pager
	for {
		items, meta, err := s.page(ctx, options)
		if err != nil {
			return nil, "", err
		}
		all = append(all, items...)
		if err := pager.Check(meta.Continue, len(all)); err != nil {
			return nil, "", err
		}
		if meta.Continue == "" {
			return all, meta.ResourceVersion, nil
		}
		options.Continue = meta.Continue
	}
}

func (s Source[T]) page(ctx context.Context, options metav1.ListOptions) ([]T, metav1.ListMeta, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	return s.Page(ctx, options)
}

// Follow lists and watches until ctx ends. Whenever a change may have been missed, it
// lists again, after a pause that grows to about longestPause while that keeps happening.
func (s Source[T]) Follow(ctx context.Context, into Copy[T], longestPause time.Duration) {
	first := wait.Backoff{
		Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: math.MaxInt, Cap: longestPause,
	}
	pauses := first
	for ctx.Err() == nil {
		if s.listAndWatch(ctx, into) > longestPause {
			pauses = first
		}
		select {
		case <-ctx.Done():
		case <-time.After(pauses.Step()):
		}
	}
}

// listAndWatch returns for how long the list could be kept current.
func (s Source[T]) listAndWatch(ctx context.Context, into Copy[T]) time.Duration {
	all, version, err := s.List(ctx, "")
	if err != nil {
		report(ctx, into, err)
		return 0
	}
	at := positionOfList(all, version)
	into.Replace(all)

	began := time.Now()
	for {
		if endedOnTime := s.watch(ctx, into, &at); !endedOnTime || !s.continues(ctx, at) {
			return time.Since(began)
		}
	}
}

// watch reports whether the server ended the watch at the time that we asked for.
// Any other end may be that of an API server which was stopped for a restore.
func (s Source[T]) watch(ctx context.Context, into Copy[T], at *position) (endedOnTime bool) {
	began := time.Now()
	callCtx, cancel := context.WithTimeout(ctx, watchLife+CallTimeout)
	defer cancel()
	unanswered := time.AfterFunc(CallTimeout, cancel)
	stream, err := s.Watch(callCtx, metav1.ListOptions{
		ResourceVersion: at.version, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(watchLife.Seconds())),
	})
	unanswered.Stop()
	report(ctx, into, err)
	if err != nil {
		return false
	}
	defer stream.Stop()

	for event := range stream.ResultChan() {
		object, expected := event.Object.(T)
		if event.Type == watch.Error || !expected {
			return false
		}
		at.advance(event.Type, object)
		if event.Type == watch.Deleted {
			into.Remove(object)
		} else if event.Type != watch.Bookmark {
			into.Put(object)
		}
	}
	// One second of slack allows for a server whose clock runs fast.
	return time.Since(began) >= watchLife-time.Second && callCtx.Err() == nil
}

func report[T metav1.Object](ctx context.Context, into Copy[T], err error) {
	if ctx.Err() == nil { // Shutting down is no outage.
		into.Status(err)
	}
}
