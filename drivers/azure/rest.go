package azure

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"

	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

const (
	// The network calls about scale sets have a version of their own, which no override may replace.
	setNetworkVersion = "2018-10-01"
	// These are the versions for a region's zones, and for the identity's permissions.
	providersVersion   = "2021-04-01"
	permissionsVersion = "2022-04-01"

	// Polls of an operation slow down, as Compute allows 45 of them for a resource, and then 15 a minute.
	pollPause, longestPollPause = time.Second, 10 * time.Second
	operationTimeout            = 5 * time.Minute
)

// rest reads and writes resources as JSON, through the SDK's pipeline. The SDK's typed clients
// send no If-Match, lose the fields that they do not know, and are slow to decode a long list.
type rest struct {
	client   *arm.Client
	versions apiVersions
	sleep    func(context.Context, time.Duration) error
	// observer is told of the writes of one round. It is nil outside one.
	observer *observer
}

func isCompute(id string) bool {
	return strings.Contains(strings.ToLower(id), "/providers/microsoft.compute/")
}

func (r *rest) url(id string) string {
	version := r.versions.network
	switch {
	case strings.HasSuffix(id, "/providers/Microsoft.Authorization/permissions"):
		version = permissionsVersion
	case strings.HasSuffix(id, "/providers/Microsoft.Compute"):
		version = providersVersion
	case strings.Contains(strings.ToLower(id), "/microsoft.compute/virtualmachinescalesets"):
		version = r.versions.sets
	case isCompute(id):
		version = r.versions.vms
	}
	return r.urlWith(id, version)
}

func (r *rest) urlWith(id, version string) string {
	relative := url.URL{Path: id, RawQuery: "api-version=" + url.QueryEscape(version)}
	return strings.TrimSuffix(r.client.Endpoint(), "/") + relative.String()
}

func (r *rest) fetch(ctx context.Context, url string) ([]byte, error) {
	request, err := runtime.NewRequest(ctx, http.MethodGet, url)
	if err != nil {
		return nil, errNotARM
	}
	response, err := r.client.Pipeline().Do(request) //nolint:bodyclose // The pipeline has read it.
	if err != nil {
		return nil, err
	} else if response.StatusCode != http.StatusOK {
		return nil, runtime.NewResponseError(response)
	}
	return runtime.Payload(response)
}

// decode reads one answer into the struct that target points at.
func (r *rest) decode(ctx context.Context, url string, target any) error {
	body, err := r.fetch(ctx, url)
	if err == nil && json.Unmarshal(body, target) != nil {
		return errNotARM
	}
	return err
}

// get returns the JSON of a resource, or nil if it is proven absent.
func (r *rest) get(ctx context.Context, id string) ([]byte, error) {
	if body, written := r.observer.unsent(id); written {
		return body, nil
	}
	body, err := r.fetch(ctx, r.url(id))
	if provesAbsent(err) {
		return nil, nil
	}
	return body, err
}

// listOf reads every page of a collection. A collection in a group that does not exist is empty.
func listOf[Item any](ctx context.Context, r *rest, id string) ([]Item, error) {
	items, err := readPages[Item](ctx, r, r.url(id))
	if err != nil && !hasCode(err, groupNotFound) {
		return nil, withResource(id, err)
	}
	return items, nil
}

// readPages follows a list to its end. It returns no items if any page fails.
func readPages[Item any](ctx context.Context, r *rest, next string) (items []Item, _ error) {
	var pager limit.Pager
	for next != "" {
		var page struct {
			Value    limit.List[Item]
			NextLink string
		}
		body, err := r.fetch(ctx, next)
		if err != nil {
			return nil, err
		}
		err = json.Unmarshal(body, &page)
		if _, pastLimit := errors.AsType[limit.Error](err); pastLimit {
			return nil, err
		} else if err != nil || page.Value == nil { // An empty page still has its `value`.
			return nil, errNotARM
		}
		items, next = append(items, page.Value...), page.NextLink
		if err := pager.Check(next, len(items)); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// write sends a PUT or a DELETE, and waits until its operation has ended. ARM refuses it unless
// the resource still has the ETag or, with an empty ETag, does not exist.
func (r *rest) write(ctx context.Context, method, id, etag string, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	request, err := runtime.NewRequest(ctx, method, r.url(id))
	if err == nil && isCompute(id) {
		body, err = networkOnly(body)
	}
	if err == nil && body != nil {
		err = request.SetBody(streaming.NopCloser(bytes.NewReader(body)), "application/json")
	}
	if err != nil {
		return errNotARM
	}
	if etag == "" {
		request.Raw().Header.Set("If-None-Match", "*")
	} else {
		request.Raw().Header.Set("If-Match", etag)
	}
	response, err := r.client.Pipeline().Do(request) //nolint:bodyclose // The pipeline has read it.
	if err != nil {
		return err
	}
	accepted := []int{http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusNoContent}
	if !runtime.HasStatusCode(response, accepted...) {
		return runtime.NewResponseError(response)
	}
	poller, err := runtime.NewPoller[struct{}](response, r.client.Pipeline(), nil)
	if err != nil {
		return errors.Join(errNotARM, err)
	}
	for pause := pollPause; !poller.Done(); pause = min(pause*3/2, longestPollPause) {
		// The operation goes on while its polls are throttled.
		if _, err := poller.Poll(ctx); err != nil && !isThrottled(err) { //nolint:bodyclose // The pipeline has read it.
			return err
		}
		if !poller.Done() && r.sleep(ctx, pause) != nil {
			return errUnfinished
		}
	}
	_, err = poller.Result(ctx)
	return err
}

const errUnfinished plainError = "Azure has not finished the change within five minutes; hyperccm will look again"

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// networkOnly cuts a scale set or an instance down to its NICs. Compute keeps what a
// PUT leaves out, and what it answers lacks secrets, so the rest must not go back.
func networkOnly(body []byte) ([]byte, error) {
	var kept struct {
		Location   string          `json:"location"`
		Tags       json.RawMessage `json:"tags,omitempty"`
		Properties struct {
			Hardware json.RawMessage `json:"hardwareProfile,omitempty"`
			Network  json.RawMessage `json:"networkProfileConfiguration,omitempty"`
			Model    *struct {
				Network json.RawMessage `json:"networkProfile"`
			} `json:"virtualMachineProfile,omitempty"`
		} `json:"properties"`
	}
	if err := json.Unmarshal(body, &kept); err != nil {
		return nil, err
	}
	return json.Marshal(kept)
}
