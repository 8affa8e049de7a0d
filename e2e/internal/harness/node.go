package harness

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// The names below are spelt out, not imported, because users depend on them.
const (
	UninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"
	ShutdownTaint      = "node.cloudprovider.kubernetes.io/shutdown"
	WrongVMTaint       = "hyperccm.io/wrong-vm"
	RecordAnnotation   = "hyperccm.io/vm"
	problemCondition   = "VMProblem"
)

// Node reads a Node as an operator would.
type Node struct{ *v1.Node }

// Record is the value of RecordAnnotation.
type Record struct{ Backend, Scope, ID, Name, UUID, Rule string }

// Record returns the zero Record if the Node has none that can be read.
func (n Node) Record() Record {
	var record Record
	_ = json.Unmarshal([]byte(n.Annotations[RecordAnnotation]), &record)
	return record
}

// HasTaint reports whether the Node has a taint with this key.
func (n Node) HasTaint(key string) bool {
	return slices.ContainsFunc(n.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == key })
}

// HasCondition reports whether the Node has a condition of this type with this status.
func (n Node) HasCondition(kind v1.NodeConditionType, status v1.ConditionStatus) bool {
	return slices.ContainsFunc(n.Status.Conditions, func(condition v1.NodeCondition) bool {
		return condition.Type == kind && condition.Status == status
	})
}

// Problem returns the zero condition if the Node has no problem.
func (n Node) Problem() v1.NodeCondition {
	for _, condition := range n.Status.Conditions {
		if condition.Type == problemCondition {
			return condition
		}
	}
	return v1.NodeCondition{}
}

// Addresses returns the Node's addresses of one type.
func (n Node) Addresses(kind v1.NodeAddressType) []string {
	var addresses []string
	for _, address := range n.Status.Addresses {
		if address.Type == kind {
			addresses = append(addresses, address.Address)
		}
	}
	return addresses
}

// Check says how a Node differs from what is wanted, or returns "".
type Check func(Node) string

// Check returns the first difference.
func (n Node) Check(checks ...Check) error {
	for _, check := range checks {
		if wrong := check(n); wrong != "" {
			return fmt.Errorf("node %s: %s (problem: %s %s)", n.Name, wrong, n.Problem().Reason, n.Problem().Message)
		}
	}
	return nil
}

func want[V comparable](what string, got, wanted V) string {
	if got == wanted {
		return ""
	}
	return fmt.Sprintf("%s is %#v, want %#v", what, got, wanted)
}

// Taint wants a taint to be there, or not.
func Taint(key string, present bool) Check {
	return func(n Node) string { return want("having taint "+key, n.HasTaint(key), present) }
}

// These checks are about the framework's two taints.
var (
	Initialised = Taint(UninitializedTaint, false)
	Waiting     = Taint(UninitializedTaint, true)
	ShutDown    = Taint(ShutdownTaint, true)
	NotShutDown = Taint(ShutdownTaint, false)
)

// Recorded wants a record.
func Recorded(n Node) string { return want("having a record", n.Record().ID != "", true) }

// Problem wants this reason in the Node's condition; "" wants no condition.
func Problem(reason string) Check {
	return func(n Node) string { return want("problem", n.Problem().Reason, reason) }
}

// ProblemSays wants this text in the message of the Node's condition.
func ProblemSays(text string) Check {
	return func(n Node) string {
		return want("mention of "+text, strings.Contains(n.Problem().Message, text), true)
	}
}

// InternalIPs wants exactly these, in this order.
func InternalIPs(ips ...string) Check {
	return func(n Node) string {
		return want("InternalIP", strings.Join(n.Addresses(v1.NodeInternalIP), " "), strings.Join(ips, " "))
	}
}

// Label wants a label's value; "" wants none.
func Label(key, value string) Check {
	return func(n Node) string { return want("label "+key, n.Labels[key], value) }
}

// HasIP wants at least one InternalIP.
func HasIP(n Node) string {
	return want("having an InternalIP", len(n.Addresses(v1.NodeInternalIP)) > 0, true)
}

// ExternalIPs wants exactly these, in this order.
func ExternalIPs(ips ...string) Check {
	return func(n Node) string {
		return want("ExternalIP", strings.Join(n.Addresses(v1.NodeExternalIP), " "), strings.Join(ips, " "))
	}
}

// Annotation wants an annotation's value.
func Annotation(key, value string) Check {
	return func(n Node) string { return want("annotation "+key, n.Annotations[key], value) }
}
