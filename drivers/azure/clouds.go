package azure

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

type cloudSettings struct {
	Cloud                   string `yaml:"cloud" doc:"AzurePublicCloud if empty; AzureChinaCloud, AzureUSGovernmentCloud or AzureStackCloud. Any other name needs resourceManagerEndpoint."`
	ResourceManagerEndpoint string `yaml:"resourceManagerEndpoint" doc:"A custom cloud. Its /metadata/endpoints must describe the named cloud, or that endpoint itself."`
	DisableAzureStackCloud  bool   `yaml:"disableAzureStackCloud" doc:"With AzureStackCloud, use availability zones and the usual API versions."`
	ComputeAPIVersion       string `yaml:"computeAPIVersion" doc:"The compute API version to send, for a cloud that lacks the usual one."`
	NetworkAPIVersion       string `yaml:"networkAPIVersion" doc:"The same for the network API."`
}

type apiVersions struct{ vms, sets, network string }

// versions returns the API versions to send. The defaults are no newer than those that
// cloud-provider-azure sends to the same cloud, and so are known to be served there.
func (s cloudSettings) versions() apiVersions {
	usual := apiVersions{vms: "2025-04-01", sets: "2025-04-01", network: "2025-03-01"}
	if s.isLimitedStack() {
		usual = apiVersions{vms: "2017-12-01", sets: "2019-07-01", network: "2018-11-01"}
	}
	return apiVersions{
		vms:     cmp.Or(s.ComputeAPIVersion, usual.vms),
		sets:    cmp.Or(s.ComputeAPIVersion, usual.sets),
		network: cmp.Or(s.NetworkAPIVersion, usual.network),
	}
}

// isLimitedStack is true for an Azure Stack Hub, with its old API versions and no zones.
func (s cloudSettings) isLimitedStack() bool { return s.isStack() && !s.DisableAzureStackCloud }

// endpoints are the URLs of one cloud, and the audience of its tokens.
type endpoints struct{ login, manager, audience string }

var (
	public     = endpointsOf(cloud.AzurePublic)
	government = endpointsOf(cloud.AzureGovernment)

	knownClouds = map[string]endpoints{
		"": public, "azurepubliccloud": public, "azurecloud": public,
		"azureusgovernment": government, "azureusgovernmentcloud": government,
		"azurechinacloud": endpointsOf(cloud.AzureChina),
	}
)

func endpointsOf(known cloud.Configuration) endpoints {
	manager := known.Services[cloud.ResourceManager]
	return endpoints{login: known.ActiveDirectoryAuthorityHost, manager: manager.Endpoint, audience: manager.Audience}
}

func (e endpoints) configuration() cloud.Configuration {
	return cloud.Configuration{
		ActiveDirectoryAuthorityHost: e.login,
		Services: map[cloud.ServiceName]cloud.ServiceConfiguration{
			cloud.ResourceManager: {Endpoint: e.manager, Audience: e.audience},
		},
	}
}

func (e endpoints) valid() bool { return isURL(e.manager) && isURL(e.login) && e.audience != "" }

func isURL(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Host != "" && parsed.User == nil &&
		(parsed.Scheme == "https" || parsed.Scheme == "http")
}

// resolver finds a cloud's endpoints, which may take a call.
type resolver func(context.Context, *http.Client) (endpoints, error)

func (s cloudSettings) isStack() bool { return strings.EqualFold(s.Cloud, "AzureStackCloud") }

// resolver returns how to find the cloud, and the URL of its resource manager. It never falls back
// on the public cloud, which would be sent credentials that were meant for another.
func (s cloudSettings) resolver(file *config.File) (_ resolver, manager string) {
	found, known := knownClouds[strings.ToLower(strings.TrimSpace(s.Cloud))]
	switch environment := file.Getenv("AZURE_ENVIRONMENT_FILEPATH"); {
	case s.isStack() && environment != "" && file.Offline:
	case s.isStack() && environment != "":
		var err error
		if found, err = readEnvironment(file, environment); err != nil {
			file.Errorf("cloud", "the file in AZURE_ENVIRONMENT_FILEPATH cannot be used: %v", err)
		}
	case s.ResourceManagerEndpoint != "":
		if !isURL(s.ResourceManagerEndpoint) {
			file.Errorf("resourceManagerEndpoint", "write a URL, such as https://management.example.com")
		}
		return s.discover, s.ResourceManagerEndpoint
	case s.isStack():
		file.Errorf("cloud", "AzureStackCloud needs resourceManagerEndpoint, or a file in AZURE_ENVIRONMENT_FILEPATH")
	case !known:
		file.Errorf("cloud",
			"no such cloud; write AzurePublicCloud, AzureChinaCloud, AzureUSGovernmentCloud or AzureStackCloud")
	}
	return func(context.Context, *http.Client) (endpoints, error) { return found, nil }, found.manager
}

// serverOf spells the URL of a resource manager in one way.
func serverOf(manager string) string {
	parsed, err := url.Parse(strings.ToLower(manager))
	if err != nil {
		return "" // The cloud-config has been refused for it.
	}
	return strings.TrimSuffix(parsed.Host, ":443") + strings.TrimRight(parsed.Path, "/")
}

func readEnvironment(file *config.File, path string) (endpoints, error) {
	data, err := file.ReadUnwatched(path)
	if err != nil {
		return endpoints{}, err
	}
	var environment struct{ ResourceManagerEndpoint, TokenAudience, ActiveDirectoryEndpoint string }
	err = json.Unmarshal([]byte(cloudconfig.Text(data)), &environment)
	found := endpoints{
		login:    environment.ActiveDirectoryEndpoint,
		manager:  environment.ResourceManagerEndpoint,
		audience: environment.TokenAudience,
	}
	if err != nil || !found.valid() {
		return endpoints{}, errors.New(
			"it must be JSON with resourceManagerEndpoint, tokenAudience and activeDirectoryEndpoint")
	}
	return found, nil
}

// discover asks resourceManagerEndpoint, which describes several clouds, for the
// one that is named or else for itself.
func (s cloudSettings) discover(ctx context.Context, client *http.Client) (endpoints, error) {
	base := strings.TrimRight(s.ResourceManagerEndpoint, "/")
	address := base + "/metadata/endpoints?api-version=2019-05-01"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return endpoints{}, explain(err)
	}
	response, err := client.Do(request)
	if err != nil {
		return endpoints{}, explain(err)
	}
	defer response.Body.Close()
	var clouds []struct {
		Name, ResourceManager string
		Authentication        struct {
			LoginEndpoint string
			Audiences     []string
		}
	}
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&clouds) != nil {
		return endpoints{}, fmt.Errorf("resourceManagerEndpoint gives no list of clouds (%d); check that URL",
			response.StatusCode)
	}

	var found endpoints
	for _, c := range clouds {
		named := strings.EqualFold(c.Name, s.Cloud)
		itself := strings.EqualFold(strings.TrimRight(c.ResourceManager, "/"), base)
		if login := c.Authentication; len(login.Audiences) > 0 && (named || itself && !found.valid()) {
			found = endpoints{login: login.LoginEndpoint, manager: c.ResourceManager, audience: login.Audiences[0]}
		}
	}
	if !found.valid() {
		return endpoints{}, errors.New(
			"resourceManagerEndpoint describes neither itself nor a cloud of the name in `cloud`; check both")
	}
	return found, nil
}
