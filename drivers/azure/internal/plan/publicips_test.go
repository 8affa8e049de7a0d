package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyAPublicIPThatNobodyElseHasIsDeleted(t *testing.T) {
	const service, cluster = "k8s-azure-service", "k8s-azure-cluster-name"
	type tags = map[string]string
	for name, c := range map[string]struct {
		tags       tags
		properties PublicIP
		unwanted   bool
		// left are its tags if it stays.
		left tags
	}{
		"ours":                  {tags: tags{service: "ns/web", cluster: "c"}, unwanted: true},
		"ours by the older tag": {tags: tags{"service": "ns/web"}, unwanted: true},
		"a user's":              {tags: tags{"owner": "me"}, left: tags{"owner": "me"}},
		"another cluster's": {
			tags: tags{service: "ns/web", cluster: "other"}, left: tags{service: "ns/web", cluster: "other"},
		},
		"shared with another Service": {tags: tags{service: "ns/web,ns/api"}, left: tags{service: "ns/api"}},
		"taken by a NAT gateway": {
			tags: tags{service: "ns/web"}, properties: PublicIP{NATGateway: Ref{ID: "gateway"}}, left: tags{},
		},
		"taken by a NIC": {
			tags: tags{service: "ns/web"}, properties: PublicIP{UsedBy: Ref{ID: configurationOf(1)}}, left: tags{},
		},
		"still showing a gone frontend": {
			tags:       tags{service: "ns/web"},
			properties: PublicIP{UsedBy: Ref{ID: newWorld("c").frontendID(Public, "gone")}}, unwanted: true,
		},
	} {
		s, err := readWeb("")
		require.NoError(t, err)
		ip, unwanted := newWorld("c").Release(Resource[PublicIP]{ID: "ip", Tags: c.tags, Properties: c.properties}, s)
		if assert.Equal(t, c.unwanted, unwanted, name); !c.unwanted {
			assert.Equal(t, c.left, ip.Tags, name)
		}
	}
}
