package app

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// harvesterFlags are those of cloud-provider-harvester. Each stands for settings
// of the core, so each serves every driver.
type harvesterFlags struct {
	disableVMIController, disableProvidedIP, showFullHelpOnError bool
	managementNetwork                                            string
	nodeIPCIDRs, excludedRanges                                  []string
}

func (f *harvesterFlags) addTo(flags *pflag.FlagSet) {
	flags.BoolVar(&f.disableVMIController, "disable-vmi-controller", false,
		"Never ask a guest agent for its hostname, and never move a Node's zone and region.")
	flags.StringVar(&f.managementNetwork, "management-network", "",
		"The Multus network, as namespace/name, that Nodes take their addresses from. Sets nodes.addresses.network.")
	flags.StringSliceVar(&f.nodeIPCIDRs, "node-ip-cidr", nil,
		"At most one IPv4 and one IPv6 range. The first address in each is the InternalIP. "+
			"Sets nodes.addresses.internal and oneInternal.")
	flags.StringSliceVar(&f.excludedRanges, "node-exclude-ip-ranges", nil,
		"With --node-ip-cidr, ranges that are not published as ExternalIP. Sets nodes.addresses.hideExternal.")
	flags.BoolVar(&f.disableProvidedIP, "disable-annotation-alpha-provided-ip-addr", false,
		"Do not let a Node's annotations pick its addresses. Sets nodes.addresses.ignoreNodeIP.")
	flags.BoolVar(&f.showFullHelpOnError, "show-full-help-on-error", false, "Print every flag when start-up fails.")
}

// applyTo lets each flag that was given override the cloud-config, in every backend.
func (f *harvesterFlags) applyTo(opened *cloudconfig.Opened, given *pflag.FlagSet) error {
	internal, internalErr := parseRanges("--node-ip-cidr", f.nodeIPCIDRs)
	hidden, hiddenErr := parseRanges("--node-exclude-ip-ranges", f.excludedRanges)
	for i, block := range opened.Blocks {
		nodes := &opened.Backends[i].Nodes
		disabledByKey := block.Command().DisableVMIController && !given.Changed("disable-vmi-controller")
		if f.disableVMIController || disabledByKey {
			isHostname := func(rule core.Rule) bool { return rule == core.ByGuestHostname }
			nodes.FollowMigration = false
			nodes.MatchBy = slices.DeleteFunc(nodes.MatchBy, isHostname)
		}
		policy := &nodes.Addresses
		if network := strings.TrimSpace(f.managementNetwork); network != "" {
			policy.Network = network
		}
		if given.Changed("disable-annotation-alpha-provided-ip-addr") {
			policy.IgnoreNodeIP = f.disableProvidedIP
		}
		if len(internal) > 0 {
			policy.Internal, policy.OneInternal = internal, true
		}
		if len(hidden) > 0 {
			policy.HideExternal = hidden
		}
		if len(policy.HideExternal) > 0 && len(policy.Internal) == 0 {
			opened.Warnings = append(opened.Warnings, "--node-exclude-ip-ranges and nodes.addresses.hideExternal "+
				"have no effect without --node-ip-cidr; use nodes.addresses.exclude")
		}
	}
	return errors.Join(internalErr, hiddenErr, checkNodeIPRanges(internal))
}

func parseRanges(flag string, texts []string) ([]core.CIDR, error) {
	var ranges []core.CIDR
	for _, text := range texts {
		var cidr core.CIDR
		text = strings.TrimSpace(text)
		if text == "" {
			continue
		} else if err := cidr.UnmarshalText([]byte(text)); err != nil {
			return nil, fmt.Errorf("%s: %q is %w", flag, text, err)
		}
		ranges = append(ranges, cidr)
	}
	return ranges, nil
}

func checkNodeIPRanges(ranges []core.CIDR) error {
	for i, cidr := range ranges {
		if !cidr.Addr().IsGlobalUnicast() {
			return fmt.Errorf("--node-ip-cidr: %s can hold no Node's address; "+
				"give the range of the management network", cidr)
		}
		isSameFamily := func(other core.CIDR) bool { return other.Addr().Is4() == cidr.Addr().Is4() }
		if slices.ContainsFunc(ranges[:i], isSameFamily) {
			return errors.New("--node-ip-cidr: give at most one IPv4 and one IPv6 range")
		}
	}
	return nil
}
