// Package simulation has only tests. They tell seeded stories of VMs, kubelets and faults to
// nodeplan.Plan under a fake clock, and judge each of its decisions against what is really so.
//
// IDs, names and UUIDs come from small pools, so that they collide all the time. A story that
// fails is shrunk to the few steps that matter. docs/nodes.md lists the worlds that no evidence
// can decide, which judge_test.go excuses.
package simulation
