package azure

import "github.com/hyperccm/hyperccm/config"

// Name is what users write as `provider:`.
const Name = "azure"

// Dialect recognises the azure.json of cloud-provider-azure.
var Dialect = config.Dialect{
	Keys:      []string{"tenantId", "subscriptionId"},
	UsualKeys: []string{"tenantId", "subscriptionId"},
}
