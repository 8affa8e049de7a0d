package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
)

const sharedProbeName = "cluster-service-shared-health-probe"

// NewSharedProbe returns the probe of kube-proxy that Services can share.
func NewSharedProbe(port int32, path string) *Probe {
	return &Probe{Protocol: "Http", Port: port, Path: path, Interval: 5, Threshold: 2}
}

// readPorts works out the rules and probes of one family.
func (s *Service) readPorts(service *v1.Service, a *annotations, config Config, h *familyConfig) {
	h.ports = map[string][]string{}
	resets := !a.flag("azure-load-balancer-disable-tcp-reset")
	// Azure has HA ports on internal load balancers only.
	allPorts := s.Side == Internal && a.flag("azure-load-balancer-enable-high-availability-ports")
	for _, port := range service.Spec.Ports {
		rule := Rule{
			Protocol: "Tcp", FrontendPort: port.Port, BackendPort: port.Port, Distribution: "Default",
			IdleTimeout: a.number("azure-load-balancer-tcp-idle-timeout", 4, 4, 100),
			FloatingIP:  h.floating, TCPReset: resets && port.Protocol == v1.ProtocolTCP, NoSNAT: config.NoSNAT,
		}
		switch port.Protocol {
		case v1.ProtocolUDP:
			rule.Protocol = "Udp"
		case v1.ProtocolSCTP:
			rule.Protocol = "All"
		default:
		}
		if service.Spec.SessionAffinity == v1.ServiceAffinityClientIP {
			rule.Distribution = "SourceIP"
		}
		if !h.floating {
			rule.BackendPort = nodePort(port, a)
			s.nodePorts.Insert(fmt.Sprint(rule.BackendPort))
		}
		protocol := securityProtocol(rule.Protocol)
		h.ports[protocol] = append(h.ports[protocol], fmt.Sprint(rule.BackendPort))

		if allPorts {
			rule.Protocol = "All"
			rule.FrontendPort, rule.BackendPort = 0, 0
			rule.FloatingIP, rule.TCPReset = !h.v6, resets
			s.addHARule(a, config, h, port, rule)
			continue
		}
		if a.flag(ofPort(port.Port, "no_lb_rule")) {
			continue
		}
		if port.Protocol == v1.ProtocolSCTP && s.Side == Public {
			a.faultf("port %d is SCTP, which only an internal load balancer carries; make the Service internal",
				port.Port)
		}
		if probe, probed := s.probeFor(a, config, h, port); probed {
			rule.Probe.ID, h.probes = probe.Name, put(h.probes, probe)
		}
		h.rules = append(h.rules, Child[Rule]{Name: s.ruleName(h, port.Protocol, port.Port), Properties: rule})
	}
}

// addHARule gives a family its one rule for all ports. The rule is named after the first port,
// and gets the first probe that any port has.
func (s *Service) addHARule(a *annotations, config Config, h *familyConfig, port v1.ServicePort, rule Rule) {
	if len(h.rules) == 0 {
		h.rules = []Child[Rule]{{Name: s.ruleName(h, port.Protocol, port.Port), Properties: rule}}
	}
	if len(h.probes) > 0 {
		return
	}
	if probe, probed := s.probeFor(a, config, h, port); probed {
		if probe.Name == s.ruleName(h, port.Protocol, port.Port) {
			probe.Name = h.rules[0].Name
		}
		h.rules[0].Properties.Probe.ID, h.probes = probe.Name, []Child[Probe]{probe}
	}
}

func (s *Service) ruleName(h *familyConfig, protocol v1.Protocol, port int32) string {
	return s.childName(fmt.Sprintf("-%s-%d", protocol, port)) + h.suffix
}

func securityProtocol(ofRule string) string {
	if ofRule == "All" {
		return "*"
	}
	return ofRule
}

func ofPort(port int32, name string) string { return fmt.Sprintf("port_%d_%s", port, name) }

func nodePort(port v1.ServicePort, a *annotations) int32 {
	if port.NodePort == 0 {
		a.faultf("port %d has no node port, which Azure needs; set spec.allocateLoadBalancerNodePorts to true",
			port.Port)
	}
	return port.NodePort
}

// probeSetting names a port's own annotation if it is set, else the Service's.
func probeSetting(a *annotations, port int32, name string) string {
	return a.first(ofPort(port, "health-probe_"+name), "azure-load-balancer-health-probe-"+name)
}

// probeFor returns the probe of a port, or false if it has none.
func (s *Service) probeFor(a *annotations, config Config, h *familyConfig, port v1.ServicePort) (Child[Probe], bool) {
	_, ownPort := a.text(ofPort(port.Port, "health-probe_port"))
	tcp := port.Protocol == v1.ProtocolTCP
	path, healthPort := servicehelpers.GetServiceHealthCheckPathPort(s.object)
	// Azure's probes of such a frontend carry the PROXY header, which kube-proxy does not understand.
	usesProxyProtocol := s.link != nil && s.link.proxyProtocol
	switch {
	case a.flag(ofPort(port.Port, "no_probe_rule")):
	case healthPort != 0 && (!ownPort || !tcp) && !usesProxyProtocol:
		probe := timedProbe(a, healthPort)
		probe.Protocol = "Http"
		probe.Port, probe.Path = healthPort, path
		s.warnOfUnusedPath(a, port.Port, path, "Azure probes kube-proxy under externalTrafficPolicy Local. "+
			"Remove it, or set "+annotationPrefix+ofPort(port.Port, "health-probe_port")+" too.")
		return Child[Probe]{Name: s.ruleName(h, v1.ProtocolTCP, healthPort), Properties: probe}, true
	case healthPort == 0 && config.SharedProbe != nil:
		s.warnOfUnusedPath(a, port.Port, config.SharedProbe.Path, "the cloud-config has all Services share one probe.")
		return Child[Probe]{Name: sharedProbeName, Properties: *config.SharedProbe}, true
	case tcp:
		return Child[Probe]{Name: s.ruleName(h, port.Protocol, port.Port), Properties: s.portProbe(a, port)}, true
	}
	return Child[Probe]{}, false
}

func (s *Service) warnOfUnusedPath(a *annotations, port int32, used, why string) {
	name := probeSetting(a, port, "request-path")
	if asked, _ := a.text(name); asked != "" && asked != used {
		s.warnf("The annotation %s%s has no effect, as %s", annotationPrefix, name, why)
	}
}

func timedProbe(a *annotations, port int32) Probe {
	interval, threshold := probeSetting(a, port, "interval"), probeSetting(a, port, "num-of-probe")
	probe := Probe{Interval: a.number(interval, 5, 5, 59), Threshold: a.number(threshold, 2, 2, 23)}
	if probe.Interval*probe.Threshold >= 120 {
		a.refuse(interval, fmt.Sprintf("times %s%s, it must stay under 120", annotationPrefix, threshold))
	}
	return probe
}

func (s *Service) portProbe(a *annotations, port v1.ServicePort) Probe {
	probe := timedProbe(a, port.Port)
	probe.Port = probedPort(s.object, a, port)

	protocols := map[string]string{"tcp": "Tcp", "http": "Http", "https": "Https"}
	setting := probeSetting(a, port.Port, "protocol")
	protocol, _ := a.text(setting)
	implied := port.AppProtocol != nil && !strings.HasPrefix(setting, "port_")
	if implied {
		protocol = *port.AppProtocol
	} else if protocol != "" && protocols[strings.ToLower(protocol)] == "" {
		s.warnf("The annotation %s%s is %.80q, so the probe uses TCP. Write tcp, http or https.",
			annotationPrefix, setting, protocol)
	}
	probe.Protocol = cmp.Or(protocols[strings.ToLower(protocol)], "Tcp")
	if probe.Protocol == "Tcp" {
		return probe
	}

	setting = probeSetting(a, port.Port, "request-path")
	probe.Path = a.matching(setting, requestPath, "write a path such as /healthz")
	if probe.Path == "" {
		probe.Path = "/"
		if implied {
			s.warnf("The appProtocol of port %d makes Azure probe it with GET /, "+
				"and send no traffic unless that answers 200. To name another path, set the annotation %s%s.",
				port.Port, annotationPrefix, setting)
		}
	}
	return probe
}

// probedPort returns the port that Azure probes. If the annotation has the name or number of one of the
// Service's ports, that is its node port. Any other number is used as it is.
func probedPort(service *v1.Service, a *annotations, port v1.ServicePort) int32 {
	name := ofPort(port.Port, "health-probe_port")
	text, set := a.text(name)
	if !set {
		return nodePort(port, a)
	}
	if i := slices.IndexFunc(service.Spec.Ports, func(p v1.ServicePort) bool {
		return text != "" && strings.EqualFold(p.Name, text) || strconv.Itoa(int(p.Port)) == text
	}); i >= 0 {
		return nodePort(service.Spec.Ports[i], a)
	}
	return a.number(name, 0, 1, 65535)
}
