package armsim

import (
	"cmp"
	"slices"
	"strings"
)

const maxPort = 65535

func acceptProbe(probe object) *failure {
	id, properties := text(probe, "id"), propertiesOf(probe)
	fillIn(properties, object{"intervalInSeconds": 15.0, "numberOfProbes": 2.0, "probeThreshold": 1.0})
	failed := cmp.Or(
		checkChoice(id, properties, "protocol", "Tcp", "Http", "Https"),
		checkRange("PortValueIsOutOfRange", id, properties, "port", 1, maxPort),
		checkRange("ProbeIntervalIsOutOfRange", id, properties, "intervalInSeconds", 5, 1<<31-2),
	)
	switch isTCP, hasPath := properties["protocol"] == "Tcp", text(properties, "requestPath") != ""; {
	case failed != nil:
		return failed
	case isTCP && hasPath:
		return invalid("ProbeRequestPathMustBeNullIfProtocolIsTcp",
			"Probe %s has the protocol Tcp, so it cannot have a request path.", id)
	case !isTCP && !hasPath:
		return invalid("ProbeRequestPathIsRequired", "Probe %s has the protocol %s, so it needs a request path.",
			id, properties["protocol"])
	}
	return nil
}

// acceptRules checks the rules of a load balancer whose links resolveLinks has resolved.
func acceptRules(balancer object) *failure {
	outbound := map[string]bool{}
	for _, rule := range children(balancer, "outboundRules") {
		fillIn(propertiesOf(rule), object{
			"idleTimeoutInMinutes": 4.0, "enableTcpReset": false, "allocatedOutboundPorts": 0.0,
		})
		for _, frontend := range linkedIDs(rule, "properties", frontends) {
			outbound[frontend] = true
		}
	}
	claimed := claims{}
	return cmp.Or(
		checkEach(children(balancer, "inboundNatRules"), func(rule object) *failure {
			return cmp.Or(acceptInbound(rule), claimed.frontendPort(rule))
		}),
		checkEach(children(balancer, "loadBalancingRules"), func(rule object) *failure {
			failed := cmp.Or(acceptInbound(rule), acceptBalancingRule(rule),
				claimed.frontendPort(rule), claimed.backendPort(rule))
			if failed == nil && outbound[frontendOf(rule)] && field(rule, "properties", "disableOutboundSnat") != true {
				return invalid(
					"LoadBalancingRuleMustDisableSNATSinceSameFrontendIPConfigurationIsReferencedByOutboundRule",
					"Load balancing rule %s must disable SNAT since an outbound rule uses frontend %s.",
					rule["id"], frontendOf(rule))
			}
			return failed
		}),
	)
}

func frontendOf(rule object) string { return text(rule, "properties", "frontendIPConfiguration", "id") }

// acceptInbound checks what balancing and NAT rules share.
func acceptInbound(rule object) *failure {
	id, properties := text(rule, "id"), propertiesOf(rule)
	fillIn(properties, object{"idleTimeoutInMinutes": 4.0, "enableFloatingIP": false, "enableTcpReset": false})
	if frontendOf(rule) == "" {
		return badReference("frontendIPConfiguration", id)
	}
	return cmp.Or(
		checkChoice(id, properties, "protocol", "Tcp", "Udp", "All"),
		checkRange("LoadBalancerRuleIdleTimeoutIsOutOfRange", id, properties, "idleTimeoutInMinutes", 4, 100),
		checkRange("PortValueIsOutOfRange", id, properties, "frontendPort", 0, maxPort-1),
		checkRange("PortValueIsOutOfRange", id, properties, "backendPort", 0, maxPort),
	)
}

func acceptBalancingRule(rule object) *failure {
	id, properties := text(rule, "id"), propertiesOf(rule)
	fillIn(properties, object{
		"loadDistribution":    "Default",
		"disableOutboundSnat": false,
		"backendPort":         float64(number(properties, "frontendPort")),
	})
	switch one, many := text(properties, "backendAddressPool", "id"), linkedIDs(properties, pools); {
	case one != "" && len(many) == 0:
		properties[pools] = references([]string{one})
	case one == "" && len(many) > 0:
		properties["backendAddressPool"] = reference(many[0])
	case one != "" && !slices.Contains(many, one):
		return invalid("InvalidRequestFormat",
			"Rule %s names different pools in backendAddressPool and backendAddressPools.", id)
	}
	return checkChoice(id, properties, "loadDistribution", "Default", "SourceIP", "SourceIPProtocol")
}

type claim struct {
	child, protocol string
	port            int
}

// claims holds the rule that has each port of a frontend or pool.
type claims map[claim]string

// take returns the rule that had the port before, if any.
func (c claims) take(rule object, child, portField string) string {
	wanted := claim{child, strings.ToLower(text(rule, "properties", "protocol")), number(rule, "properties", portField)}
	other := c[wanted]
	c[wanted] = text(rule, "id")
	return other
}

func (c claims) frontendPort(rule object) *failure {
	// A NAT rule for a range of ports has no single one.
	if field(rule, "properties", "frontendPortRangeStart") != nil {
		return nil
	}
	if other := c.take(rule, frontendOf(rule), "frontendPort"); other != "" {
		return invalid("RulesUseSameFrontendPortAndProtocol",
			"Rules %s and %s use the same frontend, protocol and port.", other, rule["id"])
	}
	return nil
}

func (c claims) backendPort(rule object) *failure {
	if field(rule, "properties", "enableFloatingIP") == true {
		return nil
	}
	return checkEach(linkedIDs(rule, "properties", pools), func(pool string) *failure {
		if other := c.take(rule, pool, "backendPort"); other != "" {
			return invalid("RulesUseSameBackendPortProtocolAndPool",
				"Load balancing rules %s and %s with floating IP disabled use the same protocol and backend port, "+
					"and must not be used with the same backend address pool %s.", other, rule["id"], pool)
		}
		return nil
	})
}
