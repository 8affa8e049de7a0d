package address

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hyperccm/hyperccm/core"
)

// LeftOut says, for a VM whose Node gets no address, why each address that it does report is left out.
// It names the devices of CNI plugins only if there are no others, because those come and go.
func LeftOut(policy core.AddressPolicy, offered []core.Address) []string {
	var own, virtual []string
	for _, a := range offered {
		a.IP = plain(a.IP)
		why := whyLeftOut(policy, a)
		if why == "" || !fitsAHost(a.IP) {
			continue
		}
		what := a.IP.String()
		if a.Device != "" {
			what += fmt.Sprintf(" on %.20q", a.Device)
		}
		if isVirtual(a.Device) {
			virtual = append(virtual, what+" "+why)
		} else {
			own = append(own, what+" "+why)
		}
	}
	if own == nil {
		return virtual
	}
	return own
}

func whyLeftOut(policy core.AddressPolicy, a core.Address) string {
	rangeIn := func(ranges []core.CIDR) core.CIDR {
		return ranges[slices.IndexFunc(ranges, func(cidr core.CIDR) bool { return cidr.Contains(a.IP) })]
	}
	setNetwork := fmt.Sprintf("(to use it, set nodes.addresses.network to %.70q)", cmp.Or(a.Network, a.Device))
	switch wanted := isWanted(policy, a); {
	case a.Masqueraded:
		return "is behind the platform's NAT"
	case !wanted && policy.Network != "":
		return fmt.Sprintf("is not on the network %.70q %s", policy.Network, setNetwork)
	case !wanted && isVirtual(a.Device):
		return "belongs to a CNI plugin or a container engine"
	case !wanted:
		return "is not on the VM's primary network " + setNetwork
	case core.Within(policy.Exclude, a.IP):
		return fmt.Sprintf("is in %s, which the cloud-config excludes", rangeIn(policy.Exclude))
	case core.Within(policy.Avoid, a.IP):
		return fmt.Sprintf("is in %s, which is excluded by default (to use it, set nodes.addresses.exclude to [])",
			rangeIn(policy.Avoid))
	}
	return ""
}
