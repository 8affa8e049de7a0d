package vsphere_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/internal/simulators/vspheresim"
)

func TestAddresses(t *testing.T) {
	t.Parallel()
	guest := vspheresim.Guest{NICs: []vspheresim.NIC{
		{IPs: []string{"10.42.0.1"}},
		{Network: "Cluster", IPs: []string{"2001:db8::1", "192.0.2.10", "192.0.2.21"}},
		{Network: "Public", IPs: []string{"198.51.100.21"}},
	}}
	const network = "ethernets: {id0: {addresses: [192.0.2.21/24]}}"
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = zipper.Write([]byte(network))
	require.NoError(t, zipper.Close())
	encode := base64.StdEncoding.EncodeToString

	for _, c := range []struct{ families, nodes, metadata, want string }{
		{want: "[192.0.2.10] [192.0.2.10]"},
		{families: "ipv6", want: "[2001:db8::1] [2001:db8::1]"},
		{families: "ipv6, ipv4", want: "[2001:db8::1 192.0.2.10] [2001:db8::1 192.0.2.10]"},
		{nodes: "excludeInternalNetworkSubnetCidr: 192.0.2.10/32", want: "[192.0.2.21] [192.0.2.10]"},
		{nodes: "internalNetworkSubnetCidr: '203.0.113.0/24,198.51.100.0/24,192.0.2.0/24'", want: "[198.51.100.21] []"},
		{nodes: "internalNetworkSubnetCidr: 203.0.113.0/24", want: "[192.0.2.10] [192.0.2.10]"},
		{nodes: "externalVmNetworkName: PUBLIC", want: "[] [198.51.100.21]"},
		{nodes: "internalVmNetworkName: public, internalNetworkSubnetCidr: 192.0.2.16/28", want: "[192.0.2.21] []"},
		{
			families: "ipv4, ipv6", nodes: "internalNetworkSubnetCidr: 192.0.2.16/28, externalVmNetworkName: Public",
			want: "[192.0.2.21 2001:db8::1] [198.51.100.21 2001:db8::1]",
		},
		{metadata: "network: {" + network + "}", want: "[192.0.2.21] [192.0.2.21]"},
		{metadata: "network.encoding: b64\nnetwork: " + encode([]byte(network)), want: "[192.0.2.21] [192.0.2.21]"},
		{metadata: "network.encoding: gz+b64\nnetwork: " + encode(zipped.Bytes()), want: "[192.0.2.21] [192.0.2.21]"},
		{metadata: "network.encoding: gz+b64\nnetwork: broken", want: "[192.0.2.10] [192.0.2.10]"},
		{metadata: "\t{", want: "[192.0.2.10] [192.0.2.10]"},
	} {
		vc := start(t)
		vc.Create(vspheresim.Machine{Name: "a", UUID: anID, Guest: guest, Metadata: c.metadata})
		text := fmt.Sprintf("%s    ipFamily: [%s]\nnodes: {%s}", cloudConfig(vc), c.families, c.nodes)
		backend, _, err := tryOpen(text)
		require.NoError(t, err)
		vm := only(t, backend.Driver)
		assert.Equal(t, c.want, fmt.Sprint(backend.Nodes.Addresses.Choose(vm.Addresses)), c)
		assert.Empty(t, vm.Awaiting)
	}
}

func TestANodeWaitsForEachFamily(t *testing.T) {
	t.Parallel()
	vc := start(t)
	nics := []vspheresim.NIC{{Network: "Cluster", IPs: []string{"192.0.2.21", "fe80::1"}}}
	vc.Create(vspheresim.Machine{Name: "a", UUID: anID, Guest: vspheresim.Guest{NICs: nics}})
	assert.Contains(t, only(t, open(t, cloudConfig(vc)+"    ipFamily: [ipv4, ipv6]")).Awaiting, "an ipv6 address")
}

func TestTheCoresKeysForAddressesWorkAlone(t *testing.T) {
	backend, _, err := tryOpen(login + "vcenter: {a: {}}\nnodes: {addresses: {internal: [192.0.2.0/24]}}")
	require.NoError(t, err)
	assert.Nil(t, backend.Nodes.Addresses.Choose)
}
