package state

import (
	"time"

	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// surveyPause is the least time between two looks for guests to ask, each of which goes through all VMs.
const surveyPause = 250 * time.Millisecond

// survey has the guests that no Node holds asked for their hostnames, once for all the Nodes
// that are unmatched. It makes no call itself, but repeats until no guest is left to ask.
func (inv *inventory) survey(read snapshot.Read) (change Change) {
	inv.store.write(func() {
		now, set := time.Now(), snapshot.GuestSet(read.Ref.ID)
		before := inv.backend.Surveys[set]
		if before.Since.After(read.Since) {
			read.Since = before.Since
		}
		guests := match.NewView(inv.store.snapshot, now).Free(match.Guests{Backend: inv.backend, Set: set}, nil)
		due, denied := dueGuests(guests, read.Since, now)
		for _, guest := range due {
			inv.store.reads.want(guest.Read(snapshot.GuestHostname, read.Since), "")
		}
		if len(due) > 0 {
			inv.surveying[set] = true
			inv.store.reads.repeat(read, time.Time{})
			return
		}
		inv.backend.Surveys[set] = snapshot.Survey{Since: read.Since, Denied: denied}
		change.Unsettled = inv.surveying[set] || read.Since.After(before.Since)
		delete(inv.surveying, set)
	})
	return change
}

// dueGuests returns the guests whose answers are too old, and a refusal of the platform to ask one, if any.
func dueGuests(guests []match.Candidate, since, now time.Time) (due []match.Candidate, denied error) {
	var refused []match.Candidate
	var lastAnswer, lastRefusal time.Time
	for _, guest := range guests {
		switch result := guest.Backend.GuestHostname(guest.VM.Ref); {
		case result.Denied():
			refused, denied = append(refused, guest), result.Err
			lastRefusal = snapshot.Latest(lastRefusal, result.Began)
		case result.Began.Before(since):
			due = append(due, guest)
		default:
			lastAnswer = snapshot.Latest(lastAnswer, result.Began)
		}
	}
	// One question shows whether the permission has been granted since, and then all are asked again.
	for i, guest := range refused {
		asked := guest.Backend.GuestHostname(guest.VM.Ref).Began
		isTrial := i == 0 && now.Sub(lastRefusal) >= snapshot.DeniedBackoff
		if isTrial || lastAnswer.Sub(asked) >= snapshot.DeniedBackoff {
			due = append(due, guest)
		}
	}
	return due, denied
}
