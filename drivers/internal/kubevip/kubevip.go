// Package kubevip holds what several drivers know of kube-vip. Harvester's load balancers
// rely on it, and a cluster on any other platform may run it by itself.
package kubevip

// Addresses is the annotation that lists a Service's addresses before kube-vip puts them on a guest's NIC.
const Addresses = "kube-vip.io/loadbalancerIPs"
