package proxmox

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// settings is the cloud-config of proxmox-cloud-controller-manager, extended.
type settings struct {
	Clusters []clusterSettings `yaml:"clusters"`
	Features struct {
		Provider          string          `yaml:"provider" doc:"default, or capmox for providerIDs in the form of Cluster API."`
		HAGroup           bool            `yaml:"ha_group" doc:"The zone is the first HA group, by name, that lists the VM's host. A new Node waits while there is none."`
		ForceUpdateLabels bool            `yaml:"force_update_labels" doc:"The same as nodes.followMigration."`
		Network           networkSettings `yaml:"network"`
	} `yaml:"features"`
}

type clusterSettings struct {
	URL          string   `yaml:"url" doc:"Required. A host's address; /api2/json may be left out."`
	FallbackURLs []string `yaml:"fallback_urls" doc:"Other hosts of the cluster, tried when one does not answer."`
	Region       string   `yaml:"region" doc:"Required. The region label, and part of the providerID. No two clusters may share one."`

	Insecure bool   `yaml:"insecure" live:"yes" doc:"Do not verify the certificate. HTTPS_PROXY is then ignored."`
	CAFile   string `yaml:"ca_file" live:"yes" secret:"path" doc:"A PEM file with the certificate authority to trust. If absent, the system's roots, or SSL_CERT_FILE."`
	CAData   string `yaml:"ca_data" live:"yes" secret:"always" doc:"The certificate authority as PEM text, or that text in base64."`

	TokenID         string `yaml:"token_id" live:"yes" doc:"An API token, as user@realm!name."`
	TokenSecret     string `yaml:"token_secret" live:"yes" secret:"always" doc:"The API token's secret."`
	TokenIDFile     string `yaml:"token_id_file" live:"yes" secret:"path" doc:"A file with token_id."`
	TokenSecretFile string `yaml:"token_secret_file" live:"yes" secret:"path" doc:"A file with token_secret. A missing file stops only its region."`
	Username        string `yaml:"username" live:"yes" doc:"A login in place of a token, as user@realm. Its ticket is renewed hourly."`
	Password        string `yaml:"password" live:"yes" secret:"always" doc:"The password of username."`
}

type networkSettings struct {
	Mode                string   `yaml:"mode" doc:"default: the kubelet's --node-ip, or without one the guest agent's addresses. qemu or auto: always ask the agent."`
	IPv6SupportDisabled bool     `yaml:"ipv6_support_disabled" doc:"Drop the guest's IPv6 addresses."`
	ExternalIPCIDRs     []string `yaml:"external_ip_cidrs" doc:"Ranges whose addresses are ExternalIP, split at commas or spaces."`
	IPSortOrder         []string `yaml:"ip_sort_order" doc:"Ranges whose addresses come first, in this order. A range after ! is dropped."`
}

// maxClusters bounds the clients and the polls of one backend.
const maxClusters = 100

var (
	uniqueLocal = core.CIDR{Prefix: netip.MustParsePrefix("fc00::/7")}
	allIPv6     = core.CIDR{Prefix: netip.MustParsePrefix("::/0")}
)

// Open returns the backend that a cloud-config describes. It makes no call to
// the platform.
func Open(file *config.File, instrument core.Instrument) (core.Backend, error) {
	var s settings
	nodes := core.DefaultNodeSettings()
	nodes.Addresses.AddHostname = true
	nodes.Addresses.GuestPause = guestPauseAsFallback
	config.Decode(file, &s, &nodes)
	if !file.Has("nodes.followMigration") {
		nodes.FollowMigration = s.Features.ForceUpdateLabels
	}
	if !file.Has("nodes.addresses.exclude") {
		nodes.Addresses.Avoid = []core.CIDR{uniqueLocal}
	}
	s.Features.Network.apply(file, &nodes.Addresses)

	features := features{zoneIsHAGroup: s.Features.HAGroup, labels: nodes.Labels}
	switch s.Features.Provider {
	case "", "default":
	case "capmox":
		features.uuidIDs = true
	default:
		file.Warnf("features.provider", "this is neither default nor capmox, so it acts as default")
	}

	d := &driver{regions: map[core.Scope]*region{}}
	if len(s.Clusters) == 0 {
		file.Errorf("clusters", "list at least one cluster, with its url, region and credentials")
	}
	if len(s.Clusters) > maxClusters {
		file.Errorf("clusters", "there are %d, and the limit is %d; split them between backends",
			len(s.Clusters), maxClusters)
		s.Clusters = nil
	}
	firstWith := map[string]string{}
	for i, cluster := range s.Clusters {
		key := fmt.Sprintf("clusters[%d]", i)
		if first, repeated := firstWith[cluster.Region]; repeated && cluster.Region != "" {
			file.Errorf(key+".region", "line %d has this region too; give each cluster its own, "+
				"and list more hosts of one cluster under fallback_urls", file.Line(first))
		} else if cluster.Region == "" || len(content.IsLabelValue(cluster.Region)) > 0 {
			file.Errorf(key+".region",
				"name the cluster with up to 63 letters, digits, dots, dashes and underscores; it becomes a label")
		}
		firstWith[cluster.Region] = key + ".region"
		endpoints := cluster.endpoints(file, key)
		api := newClient(endpoints, cluster.tls(file, key), cluster.credentials(file, key), instrument)
		file.Claim(key+".region", "proxmox region "+cluster.Region)
		if len(endpoints) > 0 {
			file.Claim(key+".url", "proxmox "+endpoints[0])
		}
		d.regions[core.Scope(cluster.Region)] = newRegion(core.Scope(cluster.Region), api, features)
	}
	return core.Backend{Name: Name, Driver: d, Nodes: nodes}, file.Err()
}

// apply maps the network features onto the core's one address policy.
func (n networkSettings) apply(file *config.File, policy *core.AddressPolicy) {
	const key = "features.network."
	switch n.Mode {
	case "", "default":
	case "qemu", "auto":
		policy.AlwaysAskGuest, policy.GuestPause = true, guestPauseWhereAlwaysAsked
	default:
		file.Errorf(key+"mode", "write default, qemu or auto")
	}
	if n.IPv6SupportDisabled {
		policy.Exclude = append(policy.Exclude, allIPv6)
	}

	external, negated := parseRanges(file, key+"external_ip_cidrs", n.ExternalIPCIDRs)
	if len(negated) > 0 {
		file.Warnf(key+"external_ip_cidrs",
			"entries with `!` are ignored here; to drop a range, put it in ip_sort_order")
	}
	preferred, removed := parseRanges(file, key+"ip_sort_order", n.IPSortOrder)
	policy.External = append(policy.External, external...)
	policy.Prefer = append(policy.Prefer, preferred...)
	policy.Exclude = append(policy.Exclude, removed...)
}

func parseRanges(file *config.File, key string, lists []string) (plain, negated []core.CIDR) {
	isSeparator := func(r rune) bool { return r == ',' || unicode.IsSpace(r) }
	for i, entry := range strings.FieldsFunc(strings.Join(lists, ","), isSeparator) {
		text, isNegated := strings.CutPrefix(entry, "!")
		var cidr core.CIDR
		switch err := cidr.UnmarshalText([]byte(text)); {
		case err != nil:
			file.Warnf(key, "entry %d is ignored: %v", i+1, err)
		case isNegated:
			negated = append(negated, cidr)
		default:
			plain = append(plain, cidr)
		}
	}
	return plain, negated
}

// endpoints returns the base URLs of the API, adding its path where that is left out.
func (c clusterSettings) endpoints(file *config.File, key string) []string {
	var endpoints []string
	for i, text := range append([]string{c.URL}, c.FallbackURLs...) {
		parsed, err := url.Parse(strings.TrimSpace(text))
		isHTTP := err == nil && (parsed.Scheme == "https" || parsed.Scheme == "http")
		if !isHTTP || parsed.Host == "" || parsed.User != nil {
			urlKey := key + ".url"
			if i > 0 {
				urlKey = fmt.Sprintf("%s.fallback_urls[%d]", key, i-1)
			}
			file.Errorf(urlKey, "write the address of a Proxmox VE host, with no login in it, "+
				"such as https://pve.example.com:8006")
			continue
		}
		// A URL copied from the web interface has a fragment.
		parsed.RawQuery, parsed.Fragment = "", ""
		base := strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(parsed.String(), "/"), "/api2/json"), "/api2")
		endpoints = append(endpoints, base+"/api2/json")
	}
	return endpoints
}

func (c clusterSettings) tls(file *config.File, key string) *tls.Config {
	settings := &tls.Config{
		MinVersion:         tls.VersionTLS12,
		InsecureSkipVerify: c.Insecure, //nolint:gosec // This is the operator's choice.
	}
	authority, authorityKey := []byte(c.CAData), key+".ca_data"
	switch {
	case c.CAFile == "" && c.CAData == "":
		return settings
	case c.Insecure:
		file.Errorf(key+".insecure", "this would ignore the certificate authority beside it; remove one")
	case c.CAFile != "" && c.CAData != "":
		file.Errorf(authorityKey, "ca_file is set too; keep one")
	case c.CAFile != "" && file.Offline:
		return settings
	case c.CAFile != "":
		var err error
		authorityKey = key + ".ca_file"
		if authority, err = file.ReadNamed(c.CAFile); err != nil {
			file.Errorf(authorityKey, "cannot be read: %v", err)
		}
	default:
		if decoded, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(c.CAData), "")); err == nil {
			authority = decoded
		}
	}
	settings.RootCAs = x509.NewCertPool()
	if !settings.RootCAs.AppendCertsFromPEM([]byte(cloudconfig.Text(authority))) {
		file.Errorf(authorityKey, "this holds no certificate in PEM form; the cluster's is /etc/pve/pve-root-ca.pem")
	}
	return settings
}

func (c clusterSettings) credentials(file *config.File, key string) credentials {
	id := &tokenPart{key: "token_id", path: c.TokenIDFile, value: strings.TrimSpace(c.TokenID)}
	secret := &tokenPart{key: "token_secret", path: c.TokenSecretFile, value: strings.TrimSpace(c.TokenSecret)}
	hasToken := c.TokenID+c.TokenIDFile+c.TokenSecret+c.TokenSecretFile != ""
	switch hasLogin := c.Username+c.Password != ""; {
	case hasToken == hasLogin:
		file.Errorf(key, "give one kind of credentials: "+
			"token_id and token_secret, their _file forms, or username and password")
	case hasLogin && (!strings.Contains(c.Username, "@") || c.Password == ""):
		file.Errorf(key+".username", "write it with its realm, as user@pve, and give its password")
	case hasLogin:
		return &passwordLogin{username: strings.TrimSpace(c.Username), password: c.Password}
	}
	for _, part := range []*tokenPart{id, secret} {
		if hasToken && (part.path == "") == (part.value == "") {
			file.Errorf(key+"."+part.key, "give either this or %s_file", part.key)
		} else if !hasToken || file.Offline {
			continue
		} else if err := part.read(file); err != nil {
			// A Secret of one region may arrive late, and must not stop the others.
			file.Warnf(key+"."+part.key+"_file", "%v", err)
		}
	}
	if c.TokenID != "" && !tokenID.MatchString(id.value) {
		file.Errorf(key+".token_id", "write it as user@realm!name, and put the secret in token_secret")
	}
	return &token{id: *id, secret: *secret}
}
