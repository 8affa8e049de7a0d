package azure

import (
	"cmp"
	"net/http"
	"strings"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"golang.org/x/time/rate"
)

// rateSettings are the operator's own caps, below Azure's quotas.
type rateSettings struct {
	RateLimit   bool    `yaml:"cloudProviderRateLimit" doc:"Turns the other cloudProviderRateLimit keys on. Each kind of resource has its own allowance, and a call waits for it."`
	ReadRate    float64 `yaml:"cloudProviderRateLimitQPS" doc:"Reads a second. If 0, there is no cap."`
	ReadBucket  int     `yaml:"cloudProviderRateLimitBucket" doc:"Reads at once. If 0, one."`
	WriteRate   float64 `yaml:"cloudProviderRateLimitQPSWrite" doc:"Writes a second. If 0, as for reads."`
	WriteBucket int     `yaml:"cloudProviderRateLimitBucketWrite" doc:"Writes at once. If 0, as for reads."`
}

// rateLimits keeps calls within the rates that the operator has set. Each kind of resource has
// its own allowance, as it has in cloud-provider-azure.
type rateLimits struct {
	settings rateSettings

	mu       sync.Mutex
	limiters map[string]*rate.Limiter
}

func newRateLimits(settings rateSettings) *rateLimits {
	if !settings.RateLimit {
		settings = rateSettings{}
	}
	return &rateLimits{settings: settings, limiters: map[string]*rate.Limiter{}}
}

func (c *rateLimits) Do(request *policy.Request) (*http.Response, error) {
	if limiter := c.limiterFor(request.Raw()); limiter != nil && limiter.Wait(request.Raw().Context()) != nil {
		return nil, plainError("the call could not be made in time within cloudProviderRateLimitQPS; raise that")
	}
	return request.Next()
}

// limiterFor returns nil for a call that has no cap.
func (c *rateLimits) limiterFor(request *http.Request) *rate.Limiter {
	key := "read "
	perSecond, bucket := c.settings.ReadRate, c.settings.ReadBucket
	if request.Method != http.MethodGet {
		key = "write "
		perSecond, bucket = cmp.Or(c.settings.WriteRate, perSecond), cmp.Or(c.settings.WriteBucket, bucket)
	}
	if perSecond == 0 {
		return nil
	}
	kind, _, _ := strings.Cut(belowProvider(strings.ToLower(request.URL.Path)), "/")
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.limiters[key+kind] == nil {
		c.limiters[key+kind] = rate.NewLimiter(rate.Limit(perSecond), max(bucket, 1))
	}
	return c.limiters[key+kind]
}
