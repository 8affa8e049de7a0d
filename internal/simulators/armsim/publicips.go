package armsim

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var validDNSLabel = regexp.MustCompile(`^[a-z][a-z0-9-]{1,61}[a-z0-9]$`)

func (c *Cloud) acceptPublicIP(body, old object) *failure {
	id, properties := text(body, "id"), propertiesOf(body)
	if failed := acceptSKU(body, old); failed != nil {
		return failed
	}
	standard := text(body, "sku", "name") == "Standard"
	if standard {
		fillIn(properties, object{"publicIPAllocationMethod": "Static"})
	}
	fillIn(properties, object{
		"publicIPAddressVersion": ipv4, "publicIPAllocationMethod": "Dynamic", "idleTimeoutInMinutes": 4.0,
		"ipTags": []any{},
	})
	delete(properties, "ipConfiguration")
	failed := cmp.Or(
		checkChoice(id, properties, "publicIPAddressVersion", ipv4, ipv6),
		checkChoice(id, properties, "publicIPAllocationMethod", "Static", "Dynamic"),
		c.checkZones(body, old), c.acceptDNSLabel(body),
	)
	version := text(properties, "publicIPAddressVersion")
	switch {
	case failed != nil:
		return failed
	case standard && properties["publicIPAllocationMethod"] != "Static":
		return invalid("StandardSkuPublicIPAddressMustBeStatic",
			"Standard public IP %s must have the allocation method Static.", id)
	case old != nil && version != text(old, "properties", "publicIPAddressVersion"):
		return invalid("PublicIpAddressVersionCannotBeModified", "The IP version of %s cannot be changed.", id)
	case old != nil:
		properties["ipAddress"] = text(old, "properties", "ipAddress")
		return nil
	}
	properties["ipAddress"] = c.issuePublicAddress(version)
	if properties["ipAddress"] == "" {
		return invalid("PublicIPCountLimitReached", "No address is left for %s.", id)
	}
	return nil
}

func (c *Cloud) acceptDNSLabel(body object) *failure {
	settings, _ := field(body, "properties", "dnsSettings").(object)
	delete(settings, "fqdn")
	label := text(settings, "domainNameLabel")
	if label == "" {
		return nil
	}
	if !validDNSLabel.MatchString(label) {
		return invalid("InvalidDomainNameLabel", "The domain name label %s of %s is invalid. It must match %s.",
			label, text(body, "id"), validDNSLabel)
	}
	settings["fqdn"] = label + "." + Location + ".cloudapp.azure.com"
	return checkEach(c.stored("", "publicIPAddresses"), func(other *resource) *failure {
		// One name may have an A and an AAAA record.
		theirs := propertiesOf(other.body)
		sameVersion := text(theirs, "publicIPAddressVersion") == text(body, "properties", "publicIPAddressVersion")
		if other.id != body["id"] && sameVersion && text(theirs, "dnsSettings", "domainNameLabel") == label {
			return invalid("DnsRecordInUse", "DNS record %s of %s is already used by another public IP.",
				settings["fqdn"], body["id"])
		}
		return nil
	})
}

// issuePublicAddress returns a new address, or "" if none is left. It never gives one twice, so that
// a test sees when a Service has lost its address.
func (c *Cloud) issuePublicAddress(version string) string {
	const hosts, first = 254, 99 // Tests give their VMs the low addresses.
	for {
		n := c.publicIssued[version]
		c.publicIssued[version]++
		address := fmt.Sprintf("2001:db8::1:%x", n+1)
		if version == ipv4 {
			if n >= 2*hosts {
				return ""
			}
			address = fmt.Sprint([]string{"203.0.113.", "198.51.100."}[n/hosts], (n+first)%hosts+1)
		}
		holds := func(nic NIC) bool {
			return slices.ContainsFunc(nic.IPs, func(ip IP) bool { return ip.Public == address })
		}
		if !slices.ContainsFunc(c.vms, func(v *vm) bool { return slices.ContainsFunc(v.NICs, holds) }) {
			return address
		}
	}
}

func (c *Cloud) hasAddress(r *resource) bool {
	return r.announced || c.stateInProgress(r.id) != "Updating"
}

func (c *Cloud) completePublicIP(r *resource, body object) {
	if !c.hasAddress(r) {
		delete(propertiesOf(body), "ipAddress")
	}
	if user := c.frontendLinkedTo("publicIPAddress", r.id); user != "" {
		propertiesOf(body)["ipConfiguration"] = reference(user)
	}
}

// frontendLinkedTo returns the ID of a frontend that uses a public IP or a subnet, or nothing.
func (c *Cloud) frontendLinkedTo(link, id string) string {
	for _, balancer := range c.stored("", "loadBalancers") {
		for _, frontend := range children(balancer.body, frontends) {
			if strings.EqualFold(text(frontend, "properties", link, "id"), id) {
				return text(frontend, "id")
			}
		}
	}
	return ""
}

func (c *Cloud) checkPublicIPUnused(r *resource) *failure {
	if user := c.frontendLinkedTo("publicIPAddress", r.id); user != "" {
		return publicIPCannotBeDeleted(r.id, user)
	}
	return nil
}

func publicIPCannotBeDeleted(id, user string) *failure {
	return invalid("PublicIPAddressCannotBeDeleted",
		"Public IP address %s can not be deleted since it is still allocated to resource %s.", id, user)
}
