package armsim

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	lbID     = NetworkID("RG", "loadBalancers", "lb")
	poolID   = lbID + "/backendAddressPools/pool"
	ipID     = NetworkID("RG", "publicIPAddresses", "ip")
	vnetID   = NetworkID("RG", "virtualNetworks", "net")
	subnetID = vnetID + "/subnets/sub"
	nicID    = NetworkID("RG", "networkInterfaces", "vm-nic0")
	setID    = groupID("RG") + "/providers/Microsoft.Compute/virtualMachineScaleSets/set"
	vmID     = groupID("RG") + "/providers/Microsoft.Compute/virtualMachines/vm"
)

const (
	standard = `{"location": "westeurope", "sku": {"name": "Standard"}}`
	balancer = `{"location": "westeurope", "sku": {"name": "Standard"}, "properties": {
		"frontendIPConfigurations": [
		{"name": "front", "properties": {"publicIPAddress": {"id": "$NET/publicIPAddresses/ip"}}}],
		"backendAddressPools": [{"name": "pool"}, {"name": "spare"}],
		"probes": [{"name": "probe", "properties": {"protocol": "Tcp", "port": 80}}],
		"loadBalancingRules": [` + rule + `]}}`
	rule = `{"name": "rule", "properties": {"protocol": "tcp", "frontendPort": 80, "backendPort": 80,
	"probe": {"id": "$LB/probes/probe"},
		"frontendIPConfiguration": {"id": "$LB/frontendIPConfigurations/FRONT"},
		"backendAddressPool": {"id": "$LB/backendAddressPools/pool"}}}`
)

var expand = strings.NewReplacer(
	"$LB", lbID, "$NET", groupID("RG")+"/providers/Microsoft.Network", "$SUBNET", subnetID, "$VNET", vnetID,
).Replace

// lab is a cloud with a network, a dual-stack VM, a Uniform instance, and a public load balancer with empty pools.
type lab struct {
	*Cloud
	t     *testing.T
	token string
}

func newLab(t *testing.T, options Options) lab {
	cloud := Start(options, "RG")
	t.Cleanup(cloud.Close)
	l := lab{cloud, t, cloud.issue()}
	dualStack := []IP{{Private: "10.0.0.4", Public: "203.0.113.100"}, {Private: "fd00::4"}}
	l.Seed(VM{Group: "RG", Name: "vm", NICs: []NIC{{IPs: dualStack}}})
	l.Seed(instance("10.0.0.5"))
	l.must(vnetID, `{"location": "West Europe", "properties": {
		"subnets": [{"name": "sub", "properties": {"addressPrefixes": ["10.0.0.0/24", "fd00::/64"]}}]}}`)
	l.must(ipID, standard)
	l.must(lbID, balancer)
	return l
}

func instance(ip string) VM {
	return VM{Kind: Uniform, Group: "RG", Set: "set", NICs: []NIC{{IPs: []IP{{Private: ip}}}}}
}

func (l lab) must(id, body string) {
	l.t.Helper()
	require.NoError(l.t, l.Put(id, expand(body)))
}

// at follows a path of keys and indexes, which dots separate.
func at(value any, path string) any {
	for key := range strings.SplitSeq(path, ".") {
		if list, ok := value.([]any); ok {
			i, _ := strconv.Atoi(key)
			value = list[i]
		} else {
			parent, _ := value.(object)
			value = parent[key]
		}
	}
	return value
}

func (l lab) get(id, path string) any {
	var body any
	require.NoError(l.t, json.Unmarshal(l.Body(id), &body))
	return at(body, path)
}

// edit returns a resource's body after each "path=JSON". An index past a list's end appends.
func (l lab) edit(id string, changes ...string) string {
	var body object
	require.NoError(l.t, json.Unmarshal(l.Body(id), &body))
	for _, change := range changes {
		path, content, _ := strings.Cut(change, "=")
		var value any
		require.NoError(l.t, json.Unmarshal([]byte(expand(content)), &value), change)
		body = replace(body, strings.Split(path, "."), value).(object)
	}
	content, err := json.Marshal(body)
	require.NoError(l.t, err)
	return string(content)
}

func replace(in any, path []string, value any) any {
	if len(path) == 0 {
		return value
	}
	if list, ok := in.([]any); ok {
		i, _ := strconv.Atoi(path[0])
		if i == len(list) {
			list = append(list, nil)
		}
		list[i] = replace(list[i], path[1:], value)
		return list
	}
	parent, ok := in.(object)
	if !ok {
		parent = object{}
	}
	parent[path[0]] = replace(parent[path[0]], path[1:], value)
	return parent
}

type response struct {
	status int
	header http.Header
	body   any
}

func (r response) outcome() string {
	code, _ := at(r.body, "error.code").(string)
	return strings.TrimSpace(strconv.Itoa(r.status) + " " + code)
}

// call takes an ID or a URL from an answer, and headers as keys and values.
func (l lab) call(method, url, body string, header ...string) response {
	if strings.HasPrefix(url, "/") {
		url = l.URL() + url + "?api-version=2018-10-01"
	}
	request, err := http.NewRequestWithContext(l.t.Context(), method, url, strings.NewReader(expand(body)))
	require.NoError(l.t, err)
	request.Header.Set("Authorization", "Bearer "+l.token)
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	answered, err := l.Transport().RoundTrip(request)
	require.NoError(l.t, err)
	defer answered.Body.Close()
	result := response{status: answered.StatusCode, header: answered.Header}
	if answered.ContentLength != 0 {
		require.NoError(l.t, json.NewDecoder(answered.Body).Decode(&result.body))
	}
	return result
}
