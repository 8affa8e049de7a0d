package azure

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

const callTimeout = 30 * time.Second

// connection makes the client at its first use, as finding the cloud may take a call.
type connection struct {
	subscription string
	resolve      resolver
	versions     apiVersions
	http         *http.Client

	quota      *quota
	rateLimits *rateLimits
	// sleep waits between two polls or tries.
	sleep func(context.Context, time.Duration) error

	mu            sync.Mutex
	newCredential credentialMaker
	made          *rest
}

func newHTTPClient(instrument core.Instrument) *http.Client {
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: 16,
		IdleConnTimeout:     90 * time.Second,
	}
	answerLimit := func(*http.Request) int64 { return limit.Answer }
	return &http.Client{Transport: limit.Bodies(instrument(transport), answerLimit), Timeout: callTimeout}
}

func (c *connection) client(ctx context.Context) (*rest, error) {
	c.mu.Lock()
	made := c.made
	c.mu.Unlock()
	if made != nil {
		return made, nil
	}
	where, err := c.resolve(ctx, c.http)
	if err != nil {
		return nil, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.made == nil {
		if c.made, err = c.connect(where); err != nil {
			return nil, errors.New("the credentials cannot be set up; " +
				"check that the login endpoint is https, and that a certificate's key is RSA")
		}
	}
	return c.made, nil
}

// rotate makes the next call use the credentials of another connection.
func (c *connection) rotate(from *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.newCredential, c.made = from.newCredential, nil
}

func (c *connection) connect(where endpoints) (*rest, error) {
	base := azcore.ClientOptions{
		Cloud:     where.configuration(),
		Transport: c.http,
		// A 429 is not retried here, because the quota policy makes all calls share that wait.
		Retry: policy.RetryOptions{
			MaxRetries:    1,
			RetryDelay:    200 * time.Millisecond,
			MaxRetryDelay: 2 * time.Second,
			StatusCodes:   []int{408, 500, 502, 503, 504},
		},
	}
	credential, err := c.newCredential(base)
	if err != nil {
		return nil, err
	}
	manager, err := url.Parse(where.manager)
	if err != nil {
		return nil, err
	}
	base.PerCallPolicies = []policy.Policy{sameHost(manager.Host)}
	base.PerRetryPolicies = []policy.Policy{c.rateLimits, c.quota}
	base.InsecureAllowCredentialWithHTTP = manager.Scheme == "http"
	options := &arm.ClientOptions{ClientOptions: base, DisableRPRegistration: true}
	client, err := arm.NewClient("hyperccm", "v1.0.0", explainedCredential{credential}, options)
	if err != nil {
		return nil, err
	}
	return &rest{client: client, versions: c.versions, sleep: c.sleep}, nil
}

// sameHost keeps a list's nextLink from taking the token elsewhere.
type sameHost string

func (host sameHost) Do(request *policy.Request) (*http.Response, error) {
	asked := strings.TrimSuffix(request.Raw().URL.Host, ":443")
	if !strings.EqualFold(asked, strings.TrimSuffix(string(host), ":443")) {
		return nil, plainError("a list's next page is on another host than the resource manager; " +
			"check any proxy between")
	}
	return request.Next()
}
