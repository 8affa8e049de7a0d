package state

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// scheduler runs every read of every platform. Those who want the same read share one call. Each kind
// of read has a lane of its own in each scope, so that a scope which hangs holds up no other.
type scheduler struct {
	// pace gives the limits of a read's lane, and perform makes the call and stores its answer.
	pace    func(snapshot.Read) pace
	perform func(context.Context, snapshot.Read) Change
	notify  func(Change)
	woken   chan struct{}

	mu    sync.Mutex
	lanes map[laneKey]*lane
}

// pace limits the calls of one lane.
type pace struct {
	atOnce int
	// pause is the least time from the end of one call to the start of the next.
	pause time.Duration
}

type laneKey struct {
	kind    snapshot.ReadKind
	backend string
	scope   core.Scope
}

type lane struct {
	pace
	running   int
	restUntil time.Time
	waiting   []*job
	// jobs holds the latest job for each ID, whether it waits or runs.
	jobs map[string]*job
}

type job struct {
	read snapshot.Read
	// notBefore is zero unless the job is a poll that nobody waits for.
	notBefore time.Time
	// began is zero while the job waits.
	began time.Time
	// nodes names those to plan again once the job has ended, when done is closed.
	nodes map[string]bool
	done  chan struct{}
}

// want asks for a read on behalf of a Node, which may be "". The channel is closed once its answer is in the snapshot.
func (s *scheduler) want(read snapshot.Read, node string) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.laneOf(read)
	j := l.jobs[read.Ref.ID]
	// A call that is under way is shared. Only a lane of one queues the next behind it, as that cannot pile them up.
	if j == nil || j.began.IsZero() || l.atOnce == 1 && j.began.Before(read.Since) {
		j = s.enqueue(l, read, time.Time{})
	}
	if node != "" {
		j.nodes[node] = true
	}
	return j.done
}

// hurry moves a read that is waiting to the head of its lane.
func (s *scheduler) hurry(read snapshot.Read) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.laneOf(read)
	if at := slices.Index(l.waiting, l.jobs[read.Ref.ID]); at > 0 {
		l.waiting = slices.Insert(slices.Delete(l.waiting, at, at+1), 0, l.jobs[read.Ref.ID])
	}
}

// repeat asks for a read that begins after now, and not before the given time unless someone wants it sooner.
func (s *scheduler) repeat(read snapshot.Read, notBefore time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enqueue(s.laneOf(read), read, notBefore)
}

func (s *scheduler) laneOf(read snapshot.Read) *lane {
	key := laneKey{kind: read.Kind, backend: read.Backend, scope: read.Ref.Scope}
	if s.lanes[key] == nil {
		s.lanes[key] = &lane{pace: s.pace(read), jobs: map[string]*job{}}
	}
	return s.lanes[key]
}

// enqueue returns the job that waits to make the read, and adds one if there is none.
func (s *scheduler) enqueue(l *lane, read snapshot.Read, notBefore time.Time) *job {
	j := l.jobs[read.Ref.ID]
	if j == nil || !j.began.IsZero() {
		j = &job{read: read, notBefore: notBefore, nodes: map[string]bool{}, done: make(chan struct{})}
		l.jobs[read.Ref.ID], l.waiting = j, append(l.waiting, j)
	}
	if read.Since.After(j.read.Since) {
		j.read = read
	}
	if notBefore.Before(j.notBefore) {
		j.notBefore = notBefore
	}
	s.wake()
	return j
}

func (s *scheduler) wake() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

// run starts each job when its lane has room, until ctx ends.
func (s *scheduler) run(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	for {
		next := s.startDue(func(l *lane, j *job) {
			calls.Go(func() { s.finish(l, j, s.perform(ctx, j.read)) })
		})
		select {
		case <-ctx.Done():
			return
		case <-s.woken:
		case <-time.After(next):
		}
	}
}

// startDue returns the time until a job that is left is due.
func (s *scheduler) startDue(start func(*lane, *job)) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, next := time.Now(), time.Hour
	for key, l := range s.lanes {
		for l.running < l.atOnce && len(l.waiting) > 0 {
			j := l.waiting[0]
			if left := max(j.notBefore.Sub(now), l.restUntil.Sub(now)); left > 0 {
				next = min(next, left)
				break
			}
			j.began, l.waiting = now, l.waiting[1:]
			l.running++
			start(l, j)
		}
		if len(l.jobs) == 0 && l.running == 0 && !now.Before(l.restUntil) {
			delete(s.lanes, key)
		}
	}
	return next
}

// finish tells of the answer only once the job has left its lane, so that a new plan can ask for the next.
func (s *scheduler) finish(l *lane, j *job, change Change) {
	s.mu.Lock()
	l.running--
	l.restUntil = time.Now().Add(l.pause)
	if l.jobs[j.read.Ref.ID] == j {
		delete(l.jobs, j.read.Ref.ID)
	}
	for node := range j.nodes {
		change.Nodes = append(change.Nodes, node)
	}
	s.mu.Unlock()
	close(j.done)
	s.wake()
	s.notify(change)
}

// busy reports whether a read of any of these kinds has yet to end.
func (s *scheduler) busy(counts func(snapshot.ReadKind) bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, l := range s.lanes {
		if len(l.jobs) > 0 && counts(key.kind) {
			return true
		}
	}
	return false
}
