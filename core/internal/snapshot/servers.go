package snapshot

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/hyperccm/hyperccm/core"
)

// digest stands for a server in a record, which anyone who may read Nodes can see.
func digest(server string) string {
	sum := sha256.Sum256([]byte(server))
	return hex.EncodeToString(sum[:6])
}

// SetServers notes where the cloud-config leads for a scope, and reports whether that has changed.
func (b *Backend) SetServers(scope core.Scope, servers []string) (changed bool) {
	digests := make([]string, len(servers))
	for i, server := range servers {
		digests[i] = digest(server)
	}
	changed = !slices.Equal(b.servers[scope], digests)
	b.servers[scope] = digests
	return changed
}

// ServerOf returns the digest of the server that has a VM, or "" if the driver names none.
func (b *Backend) ServerOf(vm *core.VM) string {
	if vm.Server != "" {
		return digest(vm.Server)
	}
	if servers := b.servers[vm.Ref.Scope]; len(servers) > 0 {
		return servers[0]
	}
	return ""
}

// LeadsTo reports whether the cloud-config leads to the server with this digest, as far as the driver can say.
func (b *Backend) LeadsTo(scope core.Scope, server string) bool {
	return len(b.servers[scope]) == 0 || slices.Contains(b.servers[scope], server)
}
