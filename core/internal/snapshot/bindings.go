package snapshot

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/smbios"
)

// Bindings holds the Nodes, by name, by UUID and by the VM that each claims.
// The caller must neither modify nor keep a slice that it returns.
type Bindings struct {
	locate         func(*Node) Key
	hintsOf        func(*Node) []string
	byName         map[string]*Node
	byClaim        multimap[Key, *Node]
	byUUID         multimap[smbios.Key, *Node]
	byClone        multimap[string, *Node]
	byHint         multimap[string, *Node]
	byAddress      multimap[string, *Node]
	byFormerServer multimap[string, *Node]
	notReady       map[string]*Node
	// perBackend counts the Nodes that claim a VM of each backend.
	perBackend map[string]int
}

func newBindings(locate func(*Node) Key, hintsOf func(*Node) []string) *Bindings {
	return &Bindings{
		locate:         locate,
		hintsOf:        hintsOf,
		byName:         map[string]*Node{},
		byClaim:        multimap[Key, *Node]{},
		byUUID:         multimap[smbios.Key, *Node]{},
		byClone:        multimap[string, *Node]{},
		byHint:         multimap[string, *Node]{},
		byAddress:      multimap[string, *Node]{},
		byFormerServer: multimap[string, *Node]{},
		notReady:       map[string]*Node{},
		perBackend:     map[string]int{},
	}
}

// Get returns the Node of that name, or nil.
func (b *Bindings) Get(name string) *Node { return b.byName[name] }

// All yields every Node, in no order.
func (b *Bindings) All() iter.Seq[*Node] { return maps.Values(b.byName) }

// Len returns the number of Nodes.
func (b *Bindings) Len() int { return len(b.byName) }

// CountOn returns the number of Nodes that claim a VM of the backend.
func (b *Bindings) CountOn(backend string) int { return b.perBackend[backend] }

// Claiming returns the Nodes that claim a VM.
func (b *Bindings) Claiming(vm Key) []*Node { return b.byClaim[vm] }

// WithUUID returns the Nodes that report this UUID, in any spelling and either byte order.
func (b *Bindings) WithUUID(uuid string) []*Node { return b.byUUID[smbios.KeyOf(uuid)] }

// ListingClone returns the Nodes whose records name the VM as a clone of their own.
func (b *Bindings) ListingClone(vm Key) []*Node { return b.byClone[vm.String()] }

// WithAddress returns the Nodes whose status has this address.
func (b *Bindings) WithAddress(address string) []*Node { return b.byAddress[address] }

// MovedFrom returns the Nodes whose VMs were recognised after the cloud-config stopped leading to this server.
func (b *Bindings) MovedFrom(server string) []*Node { return b.byFormerServer[server] }

// NotReady yields the Nodes that are not Ready, in no order.
func (b *Bindings) NotReady() iter.Seq[*Node] { return maps.Values(b.notReady) }

// AllReady reports whether every Node is Ready.
func (b *Bindings) AllReady() bool { return len(b.notReady) == 0 }

// Observe takes in a new Node object, or a new version of one.
func (b *Bindings) Observe(object *v1.Node, now time.Time) {
	var node *Node
	if known := b.byName[object.Name]; known != nil && known.UID == object.UID {
		node = known.WithObject(object, now)
	} else {
		node = NewNode(object, now)
	}
	// A new Node keeps the VM that it was matched to until its providerID or record has been written.
	var matched Key
	if node.Uninitialized || node.ProviderID == "" {
		matched = node.Claim
	}
	b.Bind(node, matched, node.Record, now)
}

// Bind gives a Node a record ahead of the write that stores it. The Node then claims the VM that
// its providerID and record point at or, if there is none, the one that it was matched to.
func (b *Bindings) Bind(node *Node, matched Key, recorded *record.Record, now time.Time) {
	bound := *node
	if recorded != nil {
		bound.Record, bound.RecordErr = recorded, nil
	}
	claim := cmp.Or(b.locate(&bound), matched)
	if claim != bound.Claim {
		bound.Claim, bound.ClaimedAt = claim, now
	}
	bound.hints = b.hintsOf(&bound)
	b.Forget(node.Name)
	b.byName[node.Name] = &bound
	b.setIndexed(&bound, true)
	if !bound.Ready {
		b.notReady[node.Name] = &bound
	}
	b.perBackend[claim.Backend]++
}

// Relocate looks again for the VMs of Nodes whose providerID could not be followed before.
// It is called when a scope has been read, so that no new Node takes such a VM first.
func (b *Bindings) Relocate(now time.Time) {
	for _, node := range b.byName {
		if node.ProviderID != "" && node.Claim.IsZero() && !b.locate(node).IsZero() {
			b.Bind(node, Key{}, nil, now)
		}
	}
}

// Forget drops a Node.
func (b *Bindings) Forget(name string) {
	if node := b.byName[name]; node != nil {
		delete(b.byName, name)
		b.setIndexed(node, false)
		delete(b.notReady, name)
		b.perBackend[node.Claim.Backend]--
	}
}

// setIndexed adds a Node under each of its keys, or removes it from there.
func (b *Bindings) setIndexed(node *Node, present bool) {
	b.byClaim.set(node.Claim, node, present)
	b.byUUID.set(smbios.KeyOf(node.SystemUUID), node, present)
	b.byFormerServer.set(node.FormerServer(), node, present)
	if node.Record != nil {
		for _, clone := range slices.Concat(node.Record.Clones, node.Record.Elders) {
			b.byClone.set(clone, node, present)
		}
	}
	for _, hint := range node.hints {
		b.byHint.set(hint, node, present)
	}
	for _, address := range node.Status.Addresses {
		b.byAddress.set(address.Address, node, present)
	}
}

// IsBound reports whether Bind with the same arguments would change nothing.
func (b *Bindings) IsBound(node *Node, matched Key, recorded *record.Record) bool {
	return (recorded == nil || recorded.Equal(node.Record)) && node.Claim == cmp.Or(b.locate(node), matched)
}
