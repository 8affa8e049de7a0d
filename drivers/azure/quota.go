package azure

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/cache"
)

const (
	// ARM allows each identity 250 reads at once and 25 a second. Some are left to
	// others that share the identity, such as the CSI drivers.
	readBurst, readsPerSecond = 200, 20
	// Network resources take 1,000 writes in five minutes, which is the tighter limit.
	writeBurst, writesPerSecond = 100, 3

	defaultPause, longestPause = 10 * time.Second, 20 * time.Minute

	errThrottled plainError = "Azure is throttling this identity (429), so all calls wait as it asked; " +
		"see what else uses the subscription's quota"
	errResourceThrottled plainError = "Azure is throttling calls about this resource (429), " +
		"so they wait as it asked; see what else reads or changes it"
)

// quota keeps all calls within ARM's rate. After a 429, every call that it is about waits as long as ARM asked.
type quota struct {
	reads, writes *rate.Limiter
	// paused holds the calls that must wait, each as its method and path. The key everything stands for all calls.
	paused *cache.Expiring
}

const everything = ""

func newQuota() *quota {
	return &quota{
		reads:  rate.NewLimiter(readsPerSecond, readBurst),
		writes: rate.NewLimiter(writesPerSecond, writeBurst),
		paused: cache.NewExpiring(),
	}
}

func (q *quota) Do(request *policy.Request) (*http.Response, error) {
	call := request.Raw().Method + " " + strings.ToLower(request.Raw().URL.Path)
	if err := q.check(call); err != nil {
		return nil, err
	}
	limiter := q.writes
	if request.Raw().Method == http.MethodGet {
		limiter = q.reads
	}
	if limiter.Wait(request.Raw().Context()) != nil {
		return nil, plainError("the call could not be made in time within Azure's quota")
	}
	if err := q.check(call); err != nil {
		return nil, err
	}
	response, err := request.Next()
	if err != nil || response.StatusCode != http.StatusTooManyRequests {
		return response, err
	}
	if refusal := runtime.NewResponseError(response); !isWorthRepeating(refusal) {
		pause := defaultPause
		if seconds, err := strconv.Atoi(response.Header.Get("Retry-After")); err == nil {
			pause = time.Duration(min(seconds, int(longestPause.Seconds()))) * time.Second
		}
		if !isAboutOneResource(refusal) {
			call = everything
		}
		q.paused.Set(call, nil, pause)
	}
	return response, nil
}

func (q *quota) check(call string) error {
	if _, paused := q.paused.Get(everything); paused {
		return errThrottled
	}
	if _, paused := q.paused.Get(call); paused {
		return errResourceThrottled
	}
	return nil
}

// isAboutOneResource reports whether a 429 is Compute's own, whose quotas are for each resource and kind of call.
func isAboutOneResource(err error) bool {
	_, code := answerOf(err)
	return code == "OperationNotAllowed"
}

func isThrottled(err error) bool {
	return hasStatus(err, http.StatusTooManyRequests) ||
		errors.Is(err, errThrottled) || errors.Is(err, errResourceThrottled)
}
