package armsim

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	front     = "properties.frontendIPConfigurations.0."
	rule0     = "properties.loadBalancingRules.0.properties."
	rule1     = "properties.loadBalancingRules.1"
	probe     = "properties.probes.0.properties."
	allow     = "properties.securityRules.0.properties."
	route     = "properties.routes.0.properties."
	primary   = "properties.ipConfigurations.1.properties."
	secondary = "properties.ipConfigurations.0.properties."
	profile   = "networkInterfaceConfigurations.0.properties.ipConfigurations.0.properties."
	inPool    = poolsField + `=[{"id": "$LB/backendAddressPools/pool"}]`
	inSpare   = poolsField + `=[{"id": "$LB/backendAddressPools/spare"}]`

	address = `properties.loadBalancerBackendAddresses=[
		{"name": "a", "properties": {"ipAddress": "10.0.0.9", "virtualNetwork": {"id": "$VNET"}}}]`
	outbound = `properties.outboundRules.0={"name": "out", "properties": {
		"frontendIPConfigurations": [{"id": "$LB/frontendIPConfigurations/front"}],
		"backendAddressPool": {"id": "$LB/backendAddressPools/spare"}}}`
	allowRule = `{"name": "a", "properties": {
		"priority": 500, "direction": "Inbound", "access": "Allow", "protocol": "Tcp",
		"sourceAddressPrefix": "Internet", "sourcePortRange": "*",
		"destinationAddressPrefixes": ["10.0.0.4"], "destinationPortRanges": ["80"]}}`
	podRoute = `{"name": "a", "properties": {
		"addressPrefix": "10.1.0.0/24", "nextHopType": "VirtualAppliance", "nextHopIpAddress": "10.0.0.4"}}`
)

func TestEachCheckRefusesTheBadCaseAndAcceptsTheGood(t *testing.T) {
	inner := NetworkID("RG", "loadBalancers", "inner")
	group := NetworkID("RG", "networkSecurityGroups", "nsg")
	table := NetworkID("RG", "routeTables", "table")
	second := rule1 + "=" + rule + ";" + rule1 + `.name="second";` + rule1 + ".properties."
	static := front + `properties.privateIPAllocationMethod="Static";` + front + "properties.privateIPAddress="
	link := front + `properties.publicIPAddress.id="$NET/publicIPAddresses/`
	// Semicolons separate a row's changes, and the bad or the good text completes the last one.
	for _, c := range []struct{ code, id, changes, bad, good string }{
		{"LocationRequired", lbID, "location=", `null`, `"westeurope"`},
		{
			code: "LoadBalancerWithoutFrontendIPCantHaveChildResources", id: lbID,
			changes: "properties=",
			bad:     `{"backendAddressPools": [{"name": "pool"}]}`, good: `{}`,
		},
		{
			code: "InvalidResourceName", id: lbID,
			changes: "properties.backendAddressPools.1.name=",
			bad:     `"` + strings.Repeat("a", 81) + `"`, good: `"` + strings.Repeat("a", 80) + `"`,
		},
		{"DuplicateResourceName", lbID, "properties.backendAddressPools.1.name=", `"POOL"`, `"other"`},
		{"InvalidResourceReference", lbID, rule0 + "probe=", `{"id": "$LB/probes/none"}`, `null`},
		{
			code: "InvalidResourceReference", id: lbID,
			changes: outbound + ";" + rule0 + "disableOutboundSnat=true;properties.backendAddressPools.1.name=",
			bad:     `"other"`, good: `"spare"`,
		},
		{"InvalidResourceReference", lbID, link, `none"`, `FREE"`},
		{"InvalidResourceReference", inner, front + "properties.subnet.id=", `"$VNET/subnets/none"`, `"$SUBNET"`},
		{"PublicIPReferencedByMultipleIPConfigs", lbID, link, `vm-0-0"`, `free"`},
		{
			code: "PublicIPReferencedByMultipleIPConfigs", id: inner,
			changes: `properties.frontendIPConfigurations.0={"name": "b"};` + link,
			bad:     `ip"`, good: `free"`,
		},
		{"PublicIPAndLBSkuDoNotMatch", lbID, link, `basic"`, `free"`},
		{
			code: "LoadBalancerCannotHaveBothPublicAndPrivateFrontends", id: lbID,
			changes: `properties.frontendIPConfigurations.1={"name": "b", "properties": `,
			bad:     `{"subnet": {"id": "$SUBNET"}}}`,
			good:    `{"publicIPAddress": {"id": "$NET/publicIPAddresses/free"}}}`,
		},
		{"RulesUseSameFrontendPortAndProtocol", lbID, second + "protocol=", `"Tcp"`, `"Udp"`},
		{
			code: "RulesUseSameBackendPortProtocolAndPool", id: lbID,
			changes: second + "frontendPort=81;" + rule1 + ".properties.enableFloatingIP=",
			bad:     `false`, good: `true`,
		},
		{"LoadBalancingRuleMustDisableSNAT", lbID, outbound + ";" + rule0 + "disableOutboundSnat=", `false`, `true`},
		{"LoadBalancerRuleIdleTimeoutIsOutOfRange", lbID, rule0 + "idleTimeoutInMinutes=", `101`, `100`},
		{"InvalidRequestFormat", lbID, rule0 + "protocol=", `"Sctp"`, `"UDP"`},
		{
			code: "ProbeRequestPathMustBeNullIfProtocolIsTcp", id: lbID,
			changes: probe + `requestPath="/";` + probe + "protocol=",
			bad:     `"Tcp"`, good: `"Http"`,
		},
		{"ProbeRequestPathIsRequired", lbID, probe + `protocol="Https";` + probe + "requestPath=", `null`, `"/"`},
		{"ProbeIntervalIsOutOfRange", lbID, probe + "intervalInSeconds=", `4`, `5`},
		{"ResourceAvailabilityZonesCannotBeModified", inner, front + "zones=", `null`, `["2", "1"]`},
		{"PrivateIPAddressNotInSubnet", inner, static, `"10.0.1.9"`, `"10.0.0.9"`},
		{"PrivateIPAddressInReservedRange", inner, static, `"10.0.0.3"`, `"10.0.0.254"`},
		{"PrivateIPAddressIsAllocated", inner, static, `"10.0.0.4"`, `"10.0.0.6"`},
		{"ResourceAvailabilityZonesCannotBeModified", ipID, "zones=", `["1"]`, `[]`},
		{"PublicIpAddressVersionCannotBeModified", ipID, "properties.publicIPAddressVersion=", `"IPv6"`, `null`},
		{"DnsRecordInUse", ipID, "properties.dnsSettings.domainNameLabel=", `"taken"`, `"mine"`},
		{
			code: "InvalidResourceReference", id: poolID,
			changes: address + ";properties.loadBalancerBackendAddresses.0.properties.virtualNetwork.id=",
			bad:     `"$VNET2"`, good: `"$VNET"`,
		},
		{
			code: "LoadBalancerRuleFrontendAndBackendIPVersionsDoNotMatch", id: poolID,
			changes: address + ";properties.loadBalancerBackendAddresses.0.properties.ipAddress=",
			bad:     `"fd00::9"`, good: `"10.0.0.9"`,
		},
		{"LoadBalancerRuleFrontendAndBackendIPVersionsDoNotMatch", nicID, secondary, inPool, inSpare},
		{"InvalidResourceReference", nicID, primary, poolsField + `=[{"id": "$LB/backendAddressPools/none"}]`, inPool},
		{
			code: "InvalidResourceReference", id: setID,
			changes: "properties.virtualMachineProfile.networkProfile." + profile,
			bad:     poolsField + `=[{"id": "none"}]`, good: inPool,
		},
		{
			code: "InvalidResourceReference", id: setID + "/virtualMachines/0",
			changes: "properties.networkProfileConfiguration." + profile,
			bad:     poolsField + `=[{"id": "none"}]`, good: inPool,
		},
		{
			code: "DuplicateResourceReference", id: nicID,
			changes: primary + inPool + ";" + primary + poolsField + ".1.id=",
			bad:     `"$LB/backendAddressPools/POOL"`, good: `"$LB/backendAddressPools/spare"`,
		},
		{"NotSimulated", nicID, primary, "publicIPAddress=null", "privateIPAddress=null"},
		{"NotSimulated", nicID, secondary, `privateIPAddress="fd00::5"`, "future=1"},
		{
			code: "SecurityRuleConflict", id: group,
			changes: "properties.securityRules.1=" + allowRule + `;properties.securityRules.1.name="b";` +
				allow + "direction=",
			bad: `"Inbound"`, good: `"Outbound"`,
		},
		{"SecurityRuleInvalidPriority", group, allow + "priority=", `4097`, `4096`},
		{"SecurityRuleParameterContainsBothSingularAndPlural", group, allow + "destinationPortRange=", `"81"`, `""`},
		{"SecurityRuleParametersMissing", group, allow + "sourceAddressPrefix=", `null`, `"*"`},
		{
			code: "SecurityRuleParameterContainsUnsupportedValue", id: group,
			changes: allow + "destinationAddressPrefixes.0=",
			bad:     `"Internet"`, good: `"10.0.0.0/8"`,
		},
		{"SecurityRuleInvalidAddressPrefix", group, allow + "sourceAddressPrefix=", `"10.0.0.0/33"`, `"10.0.0.0/32"`},
		{"SecurityRuleInvalidPortRange", group, allow + "destinationPortRanges.0=", `"90-80"`, `"80-90"`},
		{
			code: "ResourceCannotContainAddressPrefixesFromDifferentAddressFamilies", id: group,
			changes: allow + "sourceAddressPrefix=",
			bad:     `"::/0"`, good: `"0.0.0.0/0"`,
		},
		{
			code: "OverlappingSubnetsNotPermittedInSecurityRule", id: group,
			changes: allow + "destinationAddressPrefixes.1=",
			bad:     `"10.0.0.0/24"`, good: `"10.0.1.0/24"`,
		},
		{
			code: "RouteConflict", id: table,
			changes: "properties.routes.1=" + podRoute + `;properties.routes.1.name="b";` + route + "addressPrefix=",
			bad:     `"10.1.0.0/24"`, good: `"10.1.0.0/16"`,
		},
		{
			code: "ResourceCannotContainAddressPrefixesFromDifferentAddressFamilies", id: table,
			changes: route + `addressPrefix="fd01::/64";` + route + "nextHopIpAddress=",
			bad:     `"10.0.0.4"`, good: `"fd00::4"`,
		},
	} {
		t.Run(c.code, func(t *testing.T) {
			l := newLab(t, Options{})
			l.must(NetworkID("RG", "publicIPAddresses", "free"),
				l.edit(ipID, `properties.dnsSettings.domainNameLabel="taken"`))
			l.must(NetworkID("RG", "publicIPAddresses", "basic"), `{"location": "westeurope"}`)
			l.must(inner, `{"location": "westeurope", "sku": {"name": "Standard"},
				"properties": {"frontendIPConfigurations": [
				{"name": "a", "zones": ["1", "2"], "properties": {"subnet": {"id": "$SUBNET"}}}]}}`)
			l.must(group, `{"location": "westeurope", "properties": {"securityRules": [`+allowRule+`]}}`)
			l.must(table, `{"location": "westeurope", "properties": {"routes": [`+podRoute+`]}}`)
			before := l.Body(c.id)
			require.ErrorContains(t, l.Put(c.id, l.edit(c.id, strings.Split(c.changes+c.bad, ";")...)), "400 "+c.code)
			assert.JSONEq(t, string(before), string(l.Body(c.id)))
			assert.NoError(t, l.Put(c.id, l.edit(c.id, strings.Split(c.changes+c.good, ";")...)))
		})
	}
}

func TestWhatIsInUseStays(t *testing.T) {
	l := newLab(t, Options{})
	withoutSpare := l.edit(lbID, `properties.backendAddressPools.1.name="other"`)
	spare := lbID + "/backendAddressPools/spare"
	assert.ErrorContains(t, l.Remove(ipID), "PublicIPAddressCannotBeDeleted")
	require.NoError(t, l.Join(vmID, spare))
	assert.ErrorContains(t, l.Put(lbID, withoutSpare), "BackendAddressPoolInUse:")
	assert.ErrorContains(t, l.Put(spare, l.edit(spare, address)), "CannotMixIpAndNicMembers")
	assert.ErrorContains(t, l.Put(lbID, l.edit(lbID, outbound, rule0+"disableOutboundSnat=true")),
		"NicWithPublicIpCannotReferencePoolWithOutboundRule")

	require.NoError(t, l.Join(setID, spare))
	assert.ErrorContains(t, l.Put(lbID, withoutSpare), "BackendAddressPoolInUseByVirtualMachineScaleSet")
	heir := l.Create(instance("10.0.0.6"))
	l.must(setID, l.edit(setID, "properties.virtualMachineProfile.networkProfile."+profile+poolsField+"=[]"))
	assert.ErrorContains(t, l.Remove(lbID), "LoadBalancerInUseByVirtualMachineScaleSet")
	l.Delete(heir)

	require.NoError(t, l.Remove(lbID))
	assert.Nil(t, l.get(nicID, primary+poolsField))
	assert.NoError(t, l.Remove(ipID))
}

func TestWhatANICCannotJoin(t *testing.T) {
	l, other := newLab(t, Options{}), NetworkID("RG", "loadBalancers", "other")
	l.must(poolID, l.edit(poolID, address))
	assert.Equal(t, []string{"10.0.0.9"}, l.Members(poolID))
	assert.ErrorContains(t, l.Join(vmID, poolID), "CannotMixIpAndNicMembers")

	l.must(ipID+"2", standard)
	l.must(other, strings.NewReplacer("$LB", other, "Addresses/ip", "Addresses/ip2").Replace(balancer))
	require.NoError(t, l.Join(vmID, other+"/backendAddressPools/pool"))
	assert.ErrorContains(t, l.Join(vmID, lbID+"/backendAddressPools/spare"), "MultipleLoadBalancersOfSameType")

	l.must(poolID, `{}`)
	l.must(lbID, l.edit(lbID, front+`properties={"subnet": {"id": "$SUBNET"}, "privateIPAddressVersion": "IPv6"}`))
	assert.Equal(t, "fd00::5", l.get(lbID, front+"properties.privateIPAddress"))
	l.must(nicID, l.edit(nicID, secondary+inPool))
	assert.ErrorContains(t, l.Put(lbID, l.edit(lbID, rule0+"enableFloatingIP=true")), "FloatingIpNotSupported")
}
