package azure

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
	"github.com/hyperccm/hyperccm/drivers/internal/dryrun"
)

const (
	// mostTries bounds the writes that lose to another writer, or find the resource busy.
	mostTries = 10

	errContended plainError = "another writer keeps changing it; hyperccm will try again"
)

// document is one ARM resource as it was last read.
type document[P any] struct {
	plan.Resource[P]
	rest *rest
	id   string
	// whole is the resource's JSON, with all that Resource leaves out.
	whole []byte
	// failed says that the resource's last operation failed, so it may not be as its JSON claims.
	failed bool
	// broken is a failure that any further write would meet too. update returns it in place of writing.
	broken error
}

// A planner returns what a resource should become, or that it is to be deleted.
type planner[P any] func(present plan.Resource[P]) (wanted plan.Resource[P], remove bool, err error)

// These are the resources that the driver writes.
type (
	loadBalancer  = plan.Resource[plan.LoadBalancer]
	securityGroup = plan.Resource[plan.SecurityGroup]
	address       = plan.Resource[plan.PublicIP]
	routeTable    = plan.Resource[plan.RouteTable]
	privateLink   = plan.Resource[plan.PrivateLink]
)

func read[P any](ctx context.Context, r *rest, id string) (*document[P], error) {
	d := &document[P]{rest: r, id: id}
	return d, d.reload(ctx)
}

// reload reads the resource again. It waits out a running operation, such as one of ours from before
// a restart. It does not wait for a machine, which may be updating for as long as it boots.
func (d *document[P]) reload(ctx context.Context) error {
	var failure error
	isSettled := func(ctx context.Context) (bool, error) {
		var state string
		whole, err := d.rest.get(ctx, d.id)
		failure = err
		if err == nil {
			state, failure = d.take(whole)
		}
		return isCompute(d.id) || state != "Updating" && state != plan.Deleting, nil
	}
	waited := wait.PollUntilContextTimeout(ctx, pollPause, operationTimeout, true, isSettled)
	if failure == nil && waited != nil {
		failure = errContended
	}
	return withResource(d.id, failure)
}

// take stores an answer as the document, and returns the resource's provisioning state.
func (d *document[P]) take(whole []byte) (string, error) {
	var state plan.Resource[struct{ ProvisioningState string }]
	d.Resource = plan.Resource[P]{ID: d.id}
	d.whole, d.failed = whole, false
	if whole == nil {
		return "", nil
	}
	decoded := json.Unmarshal(whole, &d.Resource) == nil && json.Unmarshal(whole, &state) == nil
	if !decoded || !strings.EqualFold(state.ID, d.id) {
		return "", errNotARM
	}
	if !d.Exists() {
		return "", plainError("it has no ETag, without which no update is safe; " +
			"raise computeAPIVersion or networkAPIVersion")
	}
	d.failed = state.Properties.ProvisioningState == plan.Failed && !isCompute(d.id)
	return state.Properties.ProvisioningState, nil
}

// update writes or deletes the resource as change says, and sends nothing if it is so already.
// If another writer came first, it reads the resource again and asks change again.
func (d *document[P]) update(ctx context.Context, change planner[P]) error {
	var lost error
	for try := range mostTries {
		wanted, remove, err := change(d.Resource)
		if err != nil {
			return err
		}
		before, _ := json.Marshal(d.Resource) // These types always encode.
		after, _ := json.Marshal(wanted)
		isUpToDate := !d.failed && bytes.Equal(before, after)
		if remove && !d.Exists() || !remove && isUpToDate {
			return nil
		} else if d.broken != nil {
			return d.broken
		}

		method, body := http.MethodDelete, []byte(nil)
		if !remove {
			if body, err = overlay(d.whole, before, after); err != nil {
				return withResource(d.id, errNotARM)
			}
			method = http.MethodPut
		}
		planned := describeChange(d.Resource, wanted, remove)
		if dryrun.Note(ctx, planned) {
			d.rest.observer.recordDryRun(d.id, body)
			return d.reload(ctx)
		}
		err = d.rest.write(ctx, method, d.id, d.ETag, body)
		switch {
		case err == nil:
			d.rest.observer.wrote(planned)
			klog.FromContext(ctx).Info("Changed a resource", "method", method, "id", d.id)
			return d.reload(ctx)
		case !isWorthRepeating(err):
			if !isRefusal(err) {
				d.broken = withResource(d.id, err)
			} else if failedAfterAccept(err) && !remove && !isCompute(d.id) {
				d.broken = d.undo(ctx, before, after)
			}
			return withResource(d.id, err)
		}
		lost = err
		_ = d.rest.sleep(ctx, wait.Jitter(time.Duration(try)*pollPause/2, 1)) // The read fails too if ctx has ended.
		if err := d.reload(ctx); err != nil {
			return err
		}
	}
	// Only a stale ETag shows another writer. For any other cause that lasts, ARM's own words say more.
	if isStale(lost) {
		lost = errContended
	}
	d.broken = withResource(d.id, lost)
	return d.broken
}

// undo reverts a write that failed after ARM had accepted it. Its values stay in
// the resource, where they would make every later write fail too.
func (d *document[P]) undo(ctx context.Context, before, after []byte) error {
	existed := d.Exists()
	if err := d.reload(ctx); err != nil || !d.Exists() {
		return err
	}
	method, body := http.MethodDelete, []byte(nil)
	if existed {
		var err error
		if body, err = overlay(d.whole, after, before); err != nil {
			return withResource(d.id, errNotARM)
		}
		method = http.MethodPut
	}
	if err := d.rest.write(ctx, method, d.id, d.ETag, body); err != nil {
		return withResource(d.id, err)
	}
	return d.reload(ctx)
}

func sameJSON[T any](a, b T) bool {
	first, _ := json.Marshal(a) // Our types always encode.
	second, _ := json.Marshal(b)
	return bytes.Equal(first, second)
}

// edit changes the properties of a resource, if it exists.
func edit[P any](ctx context.Context, r *rest, id string, change func(P) P) error {
	d, err := read[P](ctx, r, id)
	if err != nil {
		return err
	}
	return d.update(ctx, func(present plan.Resource[P]) (plan.Resource[P], bool, error) {
		if present.Exists() {
			present.Properties = change(present.Properties)
		}
		return present, false, nil
	})
}

// deleteResource deletes a resource, if it exists.
func deleteResource(ctx context.Context, r *rest, id string) error {
	d, err := read[struct{}](ctx, r, id)
	if err != nil {
		return err
	}
	return d.update(ctx, func(present plan.Resource[struct{}]) (plan.Resource[struct{}], bool, error) {
		return present, true, nil
	})
}
