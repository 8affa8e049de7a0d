package match

import (
	"fmt"
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// SilentGuestWait is how long a match waits for a guest that gives no hostname.
const SilentGuestWait = 30 * time.Second

// Guests is a set of guests of one backend.
type Guests struct {
	Backend *snapshot.Backend
	Set     snapshot.GuestSet
}

// Survey asks for each free guest's hostname, unless it was asked at since or later.
func (g Guests) Survey(since time.Time) snapshot.Read {
	key := snapshot.Key{Backend: g.Backend.Name, Ref: core.Ref{ID: string(g.Set)}}
	return snapshot.Read{Kind: snapshot.GuestSurvey, Key: key, Since: since}
}

// Free returns the guests of the set that no Node holds. A claim of the given Node, which
// may be nil, does not count.
func (v View) Free(guests Guests, node *snapshot.Node) (free []Candidate) {
	for vm := range guests.Backend.VMs.All() {
		if c := (Candidate{guests.Backend, vm}); guests.Set.Has(vm) && len(v.firmHolders(node, c)) == 0 {
			free = append(free, c)
		}
	}
	return free
}

// byGuestHostname answers only once every guest has been asked, or the second of
// two guests with one hostname would go unnoticed.
func (s *search) byGuestHostname() []Candidate {
	var answered []Candidate
	var unasked, mayAnswerYet, freeGuestIsSilent bool
	for _, c := range s.guests() {
		switch result := c.Backend.GuestHostname(c.VM.Ref); {
		case result.Denied():
			s.noteDenied(result.Err)
		case result.Began.Before(s.node.FirstSeen):
			unasked = true
		case result.Value != "":
			answered = append(answered, c)
		case s.reportingHolder(s.node, c) == nil:
			freeGuestIsSilent = true
			mayAnswerYet = mayAnswerYet || result.Began.Sub(s.node.FirstSeen) < SilentGuestWait
		}
	}
	var found []Candidate
	// Among VMs that are tied on better evidence, a guest that does not answer may be the
	// Node's, so none is chosen.
	if !unasked && (s.tied == nil || !freeGuestIsSilent) {
		found = s.closestHostname(answered, func(c Candidate) string { return c.Backend.GuestHostname(c.VM.Ref).Value })
	}
	if len(found) > 1 {
		s.wanted.Namesakes = found
	}
	if unasked || len(found) == 1 && mayAnswerYet {
		s.wait = stillAskingGuests()
	}
	return found
}

func stillAskingGuests() *core.Problem {
	return reason.New(reason.ReadingPlatform, "Still asking guest agents for their hostnames.")
}

func (s *search) noteDenied(err error) {
	if text := fmt.Sprintf("Guest agents cannot be asked: %v", err); !slices.Contains(s.passedOver, text) {
		s.passedOver = append(s.passedOver, text)
	}
}

// guests returns the VMs whose guests' answers are to be weighed: the tied ones, or else those that no Node holds.
func (s *search) guests() []Candidate {
	if s.tied == nil {
		return s.surveyedGuests()
	}
	s.wanted.Guests = slices.DeleteFunc(slices.Clone(s.tied), func(c Candidate) bool {
		return !c.Backend.Uses(core.ByGuestHostname) || !c.Backend.CanAskGuest(c.VM)
	})
	return s.wanted.Guests
}

// surveyedGuests returns the guests that no Node holds, but only once some guest has given the Node's
// name. That way, a Node which fits no VM does not cost a look at every VM.
func (s *search) surveyedGuests() (free []Candidate) {
	var named bool
	for _, backend := range s.Backends {
		// Whether a VM has an agent may be known only once its UUID is.
		if backend.HasGuestHostnames && backend.Uses(core.ByGuestHostname) && backend.VMs.Counts().RunningQueued > 0 {
			s.awaitQueue()
		}
		set, exist := backend.GuestsFor(s.node)
		if !exist {
			continue
		}
		s.wanted.Surveys = append(s.wanted.Surveys, Guests{backend, set})
		switch survey := backend.Surveys[set]; {
		case survey.Since.Before(s.node.FirstSeen):
			s.wait = stillAskingGuests()
		case survey.Denied != nil:
			s.noteDenied(survey.Denied)
		}
		named = named || backend.ByGuestHostname(s.node.Name) != nil
	}
	if !named || s.wait != nil {
		return nil
	}
	for _, guests := range s.wanted.Surveys {
		free = append(free, s.Free(guests, s.node)...)
	}
	return free
}
