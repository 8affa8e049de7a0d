package armsim

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var serviceTag = regexp.MustCompile(`^[A-Za-z][\w.]*$`)

func mixedFamilies(id string) *failure {
	return invalid("ResourceCannotContainAddressPrefixesFromDifferentAddressFamilies",
		"Resource %s contains IP addresses or prefixes that belong to different address families.", id)
}

func fillInLists(rule object) {
	for _, side := range []string{"source", "destination"} {
		fillIn(rule, object{side + "PortRanges": []any{}, side + "AddressPrefixes": []any{}})
	}
}

func (*Cloud) acceptSecurityGroup(body, _ object) *failure {
	forget(propertiesOf(body), "defaultSecurityRules", "subnets", "networkInterfaces")
	if failed := checkCount("SecurityRuleCountLimitReached", body, "securityRules", 1000); failed != nil {
		return failed
	}
	ruleAt := map[string]string{}
	return checkEach(children(body, "securityRules"), func(rule object) *failure {
		id, properties := text(rule, "id"), propertiesOf(rule)
		versions := map[string]bool{}
		fillInLists(properties)
		failed := cmp.Or(
			checkChoice(id, properties, "direction", "Inbound", "Outbound"),
			checkChoice(id, properties, "access", "Allow", "Deny"),
			checkChoice(id, properties, "protocol", "Tcp", "Udp", "Icmp", "Esp", "Ah", "*"),
			checkRange("SecurityRuleInvalidPriority", id, properties, "priority", 100, 4096),
			checkAddresses(id, properties, "source", versions), checkAddresses(id, properties, "destination", versions),
			checkPorts(id, properties, "source"), checkPorts(id, properties, "destination"),
		)
		place := fmt.Sprint(properties["direction"], properties["priority"])
		switch {
		case failed != nil:
			return failed
		case len(versions) > 1:
			return mixedFamilies(id)
		case ruleAt[place] != "":
			return invalid("SecurityRuleConflict",
				"Security rule %s conflicts with rule %s. Rules cannot have the same Priority and Direction.",
				id, ruleAt[place])
		}
		ruleAt[place] = id
		return nil
	})
}

// checkOneForm wants either the singular or the plural field.
func checkOneForm(id string, rule object, singular, plural string) *failure {
	switch one, many := text(rule, singular) != "", len(texts(rule, plural)) > 0; {
	case one && many:
		return invalid("SecurityRuleParameterContainsBothSingularAndPlural",
			"Security rule %s may have only one of %s and %s.", id, singular, plural)
	case !one && !many:
		return invalid("SecurityRuleParametersMissing", "Security rule %s needs %s or %s.", id, singular, plural)
	}
	return nil
}

// checkAddresses checks one side of a rule, and notes its IP versions.
func checkAddresses(id string, rule object, side string, versions map[string]bool) *failure {
	singular, plural := side+"AddressPrefix", side+"AddressPrefixes"
	values := oneOrMany(rule, singular, plural)
	if len(values) == 0 && len(objects(rule, side+"ApplicationSecurityGroups")) > 0 {
		return nil
	}
	if failed := checkOneForm(id, rule, singular, plural); failed != nil {
		return failed
	}
	var prefixes []netip.Prefix
	for _, value := range values {
		prefix, valid := parseCIDR(value)
		if address, err := netip.ParseAddr(value); err == nil {
			prefix, valid = netip.PrefixFrom(address, address.BitLen()), true
		}
		switch {
		case valid:
			prefixes, versions[versionOf(value)] = append(prefixes, prefix), true
		case value != "*" && !serviceTag.MatchString(value):
			return invalid("SecurityRuleInvalidAddressPrefix",
				"Security rule %s has invalid Address prefix. Value provided: %s", id, value)
		case value != text(rule, singular):
			return invalid("SecurityRuleParameterContainsUnsupportedValue",
				"Parameter %s of security rule %s cannot specify '*' or system tags. Unsupported value used: %s.",
				plural, id, value)
		}
	}
	slices.SortFunc(prefixes, func(a, b netip.Prefix) int { return a.Addr().Compare(b.Addr()) })
	for i := 1; i < len(prefixes); i++ {
		if prefixes[i-1].Overlaps(prefixes[i]) {
			return invalid("OverlappingSubnetsNotPermittedInSecurityRule",
				"Parameter %s of security rule %s has overlapping subnets: %s, %s.",
				plural, id, prefixes[i-1], prefixes[i])
		}
	}
	return nil
}

func checkPorts(id string, rule object, side string) *failure {
	singular, plural := side+"PortRange", side+"PortRanges"
	if failed := checkOneForm(id, rule, singular, plural); failed != nil || rule[singular] == "*" {
		return failed
	}
	return checkEach(oneOrMany(rule, singular, plural), func(value string) *failure {
		from, to, isRange := strings.Cut(value, "-")
		if !isRange {
			to = from
		}
		least, badLeast := strconv.ParseUint(from, 10, 16)
		most, badMost := strconv.ParseUint(to, 10, 16)
		if badLeast != nil || badMost != nil || least > most {
			return invalid("SecurityRuleInvalidPortRange",
				"Security rule %s has invalid Port range. Value provided: %s.", id, value)
		}
		return nil
	})
}

func (*Cloud) completeSecurityGroup(r *resource, body object) {
	rule := func(name, direction, access, source, destination string, priority int) object {
		properties := object{
			"protocol": "*", "sourcePortRange": "*", "destinationPortRange": "*", "sourceAddressPrefix": source,
			"destinationAddressPrefix": destination, "access": access, "priority": priority, "direction": direction,
		}
		fillInLists(properties)
		return object{"name": name, "id": r.id + "/defaultSecurityRules/" + name, "properties": properties}
	}
	propertiesOf(body)["defaultSecurityRules"] = []object{
		rule("AllowVnetInBound", "Inbound", "Allow", "VirtualNetwork", "VirtualNetwork", 65000),
		rule("AllowAzureLoadBalancerInBound", "Inbound", "Allow", "AzureLoadBalancer", "*", 65001),
		rule("DenyAllInBound", "Inbound", "Deny", "*", "*", 65500),
		rule("AllowVnetOutBound", "Outbound", "Allow", "VirtualNetwork", "VirtualNetwork", 65000),
		rule("AllowInternetOutBound", "Outbound", "Allow", "*", "Internet", 65001),
		rule("DenyAllOutBound", "Outbound", "Deny", "*", "*", 65500),
	}
}
