// Package simulation tells seeded stories to the real store, read scheduler and Node controllers under
// a fake clock, and judges each write against the truth of which VM each kubelet runs on.
//
// It has only tests. docs/performance.md says what they cover.
package simulation
