package plan

import (
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
)

// longestID is far beyond any ID of ARM's. The parser's work grows with the square of the length.
const longestID = 2048

// ParseID reports false for what is no resource ID.
func ParseID(text string) (*arm.ResourceID, bool) {
	if len(text) > longestID {
		return nil, false
	}
	id, err := arm.ParseResourceID(text)
	return id, err == nil
}

// GroupOf returns the resource group in an ID, in lower case. It is empty for what is no ID.
func GroupOf(text string) string {
	id, ok := ParseID(text)
	if !ok {
		return ""
	}
	return strings.ToLower(id.ResourceGroupName)
}

// Holder returns the ID of what is edited to move an IP configuration: its NIC or,
// with the ID of the scale set, its Uniform instance. Both are in lower case.
func Holder(configuration string) (holder, set string) {
	id, ok := ParseID(configuration)
	if !ok {
		return "", ""
	}
	switch strings.ToLower(id.ResourceType.Type) {
	case "networkinterfaces/ipconfigurations":
		return strings.ToLower(id.Parent.String()), ""
	case "virtualmachinescalesets/virtualmachines/networkinterfaces/ipconfigurations":
		instance := id.Parent.Parent
		return strings.ToLower(instance.String()), strings.ToLower(instance.Parent.String())
	}
	return "", ""
}
