package vsphere

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/vmware/govmomi/vapi/tags"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

// categories is the `labels` section of the cloud-config.
type categories struct {
	Zone   string `yaml:"zone" doc:"The tag category whose tags name zones. It counts only together with labels.region."`
	Region string `yaml:"region" doc:"The tag category whose tags name regions."`
}

// nameLife is how long it takes to notice that a tag or a category was renamed. Each name costs a call.
const nameLife = 10 * time.Minute

// tagReader polls the tags of one vCenter, which no watch reports.
type tagReader struct {
	categories categories
	copied     core.LabelPolicy
	interval   time.Duration

	last atomic.Pointer[tagging]
	// turn is held for a read, and guards the fields below.
	turn            chan struct{}
	readAt, namedAt time.Time
	// names holds the name of each tag and category by its ID.
	names map[string]string
}

// tagging is the result of a read. It is replaced only by one that differs, and never modified.
type tagging struct {
	// attached holds each object's tag in each category. It is nil until a read has succeeded.
	attached map[reference]map[string]string
	// failure says why it is nil.
	failure string
}

func newTagReader(names categories, nodes core.NodeSettings) *tagReader {
	r := &tagReader{categories: names, copied: nodes.Labels, interval: nodes.PollInterval, turn: make(chan struct{}, 1)}
	r.last.Store(&tagging{failure: "they have not been read yet"})
	return r
}

func (r *tagReader) givesZones() bool { return r.categories.Zone != "" }
func (r *tagReader) isNeeded() bool   { return r.givesZones() || len(r.copied.Tags) > 0 }
func (r *tagReader) latest() *tagging { return r.last.Load() }

// recent reads the tags, unless that was done just now. After a failure, the last good read stands.
func (r *tagReader) recent(ctx context.Context, l *link) *tagging {
	if r.isNeeded() {
		_ = r.refresh(ctx, l, r.interval/2) // The VMs say what they lack, and `check` tries the right.
	}
	return r.latest()
}

func (r *tagReader) refresh(ctx context.Context, l *link, maxAge time.Duration) error {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return explain(ctx.Err())
	}
	if time.Since(r.readAt) < maxAge {
		return nil
	}
	if time.Since(r.namedAt) > nameLife {
		r.names, r.namedAt = map[string]string{}, time.Now()
	}
	next := &tagging{}
	err := l.read(ctx, func(ctx context.Context, s *session) (err error) {
		if s.rest.SessionID() != "" {
			if next.attached, err = r.read(ctx, tags.NewManager(s.rest)); !errors.Is(err, errSessionEnded) {
				return err
			}
		}
		if err = l.pace(s.account, func() error { return s.logInToREST(ctx) }); err == nil {
			next.attached, err = r.read(ctx, tags.NewManager(s.rest))
		}
		if errors.Is(err, errSessionEnded) {
			return errors.New("vCenter's REST API does not accept the session that it has just given")
		}
		return err
	})
	if err == nil {
		r.readAt = time.Now()
	} else {
		next = &tagging{failure: err.Error()}
	}
	if last := r.latest(); !reflect.DeepEqual(last, next) && (err == nil || last.attached == nil) {
		r.last.Store(next)
	}
	return err
}

func (s *session) logInToREST(ctx context.Context) error {
	s.rest.SessionID("")
	err := explain(s.rest.Login(ctx, url.UserPassword(s.account.user, s.account.password)))
	if errors.Is(err, errSessionEnded) {
		return errRefused
	}
	return err
}

func (r *tagReader) read(ctx context.Context, api *tags.Manager) (map[reference]map[string]string, error) {
	categoryOf, ids, err := r.wantedTags(ctx, api)
	attached := map[reference]map[string]string{}
	if err != nil || len(ids) == 0 {
		return attached, err
	}
	attachments, err := api.ListAttachedObjectsOnTags(ctx, ids)
	for _, attachment := range attachments {
		category, name := categoryOf[attachment.TagID], r.names[attachment.TagID]
		for _, tagged := range attachment.ObjectIDs {
			ref := reference{Type: tagged.Reference().Type, Value: tagged.Reference().Value}
			if attached[ref] == nil {
				attached[ref] = map[string]string{}
			}
			// Of several tags in one category, the first by name counts, so that each read gives the same.
			if other, has := attached[ref][category]; !has || name < other {
				attached[ref][category] = name
			}
		}
	}
	return attached, explain(err)
}

// wantedTags returns the IDs of the tags in the categories that we use, and the category of each.
func (r *tagReader) wantedTags(ctx context.Context, api *tags.Manager) (map[string]string, []string, error) {
	categoryOf := map[string]string{}
	var ids []string
	categoryIDs, err := api.ListCategories(ctx)
	if err != nil {
		return nil, nil, explain(err)
	}
	for _, categoryID := range categoryIDs {
		if r.names[categoryID] == "" {
			category, err := api.GetCategory(ctx, categoryID)
			if err != nil {
				return nil, nil, explain(err)
			}
			r.names[categoryID] = category.Name
		}
		category := r.names[categoryID]
		if category != r.categories.Zone && category != r.categories.Region && !r.copied.Copies(category) {
			continue
		}
		some, err := api.ListTagsForCategory(ctx, categoryID)
		if err != nil {
			return nil, nil, explain(err)
		}
		for _, id := range some {
			categoryOf[id] = category
		}
		ids = append(ids, some...)
	}
	if err := limit.CheckItems(len(ids)); err != nil {
		return nil, nil, err
	}
	for _, id := range ids {
		if r.names[id] == "" {
			tag, err := api.GetTag(ctx, id)
			if err != nil {
				return nil, nil, explain(err)
			}
			r.names[id] = tag.Name
		}
	}
	return categoryOf, ids, nil
}

// describe gives a VM its zone, its region and its own tags.
func (r *tagReader) describe(vm *core.VM, t *tagging, inv inventory, ref reference) {
	if t.attached != nil {
		vm.NodeTags = r.copied.Pick(t.attached[ref])
	}
	if !r.givesZones() {
		return
	}
	if t.attached == nil {
		vm.Awaiting = "the tags that give its zone (" + t.failure + ")"
		return
	}
	for _, start := range []reference{inv[ref].host, inv[ref].pool, ref} {
		if zone, region := r.walk(t, inv.lineage(start)); zone != "" && region != "" {
			vm.Zone, vm.Region = zone, region
			return
		}
	}
	vm.Blocked = &core.Problem{Reason: "NoZone", Message: fmt.Sprintf(
		"VM %q has no zone and region. Attach a tag of the category %q and one of %q to its host, "+
			"cluster or datacenter, and let the user read those.", vm.Name, r.categories.Zone, r.categories.Region)}
}

// walk goes up until it has both tags. Until then a farther tag overwrites a nearer, as in cloud-provider-vsphere.
func (r *tagReader) walk(t *tagging, lineage []reference) (zone, region string) {
	for _, ref := range lineage {
		zone = cmp.Or(t.attached[ref][r.categories.Zone], zone)
		region = cmp.Or(t.attached[ref][r.categories.Region], region)
		if zone != "" && region != "" {
			break
		}
	}
	return zone, region
}
