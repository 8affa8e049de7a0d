package ipam

import (
	"net/netip"
	"slices"
)

// Range is the cluster's pod range of one IP family, and the size of each Node's part.
type Range struct {
	Cluster  netip.Prefix
	MaskSize int
}

// blocks divides a Range into blocks of the mask size, and knows which are in use. A Node that got
// its CIDR under another mask size uses every block that its CIDR overlaps.
type blocks struct {
	Range
	// users counts the CIDRs in each block, and wide holds those that span several.
	users map[netip.Prefix]int
	wide  []netip.Prefix
	// next is where the search starts. It moves on, so that a block which was just freed rests for a while.
	next netip.Prefix
}

func newBlocks(r Range) *blocks {
	return &blocks{Range: r, users: map[netip.Prefix]int{}, next: netip.PrefixFrom(r.Cluster.Addr(), r.MaskSize)}
}

func (b *blocks) blockOf(ip netip.Addr) netip.Prefix {
	return netip.PrefixFrom(ip, b.MaskSize).Masked()
}

func (b *blocks) occupy(cidr netip.Prefix) {
	switch {
	case !cidr.Overlaps(b.Cluster):
	case cidr.Bits() < b.MaskSize:
		b.wide = append(b.wide, cidr)
	default:
		b.users[b.blockOf(cidr.Addr())]++
	}
}

func (b *blocks) release(cidr netip.Prefix) {
	if i := slices.Index(b.wide, cidr); i >= 0 {
		b.wide = slices.Delete(b.wide, i, i+1)
	} else if block := b.blockOf(cidr.Addr()); b.users[block] > 1 {
		b.users[block]--
	} else {
		delete(b.users, block)
	}
}

// free returns a block that nothing uses, and whether there is one.
func (b *blocks) free() (netip.Prefix, bool) {
	// The search may start in the middle, so it has seen everything once it has come to the end twice.
	for block, ends := b.next, 0; ends < 2; {
		passed := block
		i := slices.IndexFunc(b.wide, block.Overlaps)
		if i >= 0 {
			passed = b.wide[i]
		}
		start := lastOf(passed).Next()
		if !b.Cluster.Contains(start) {
			start, ends = b.Cluster.Addr(), ends+1
		}
		if i < 0 && b.users[block] == 0 {
			b.next = b.blockOf(start)
			return block, true
		}
		block = b.blockOf(start)
	}
	return netip.Prefix{}, false
}

func lastOf(cidr netip.Prefix) netip.Addr {
	bytes := cidr.Addr().AsSlice()
	for bit := cidr.Bits(); bit < 8*len(bytes); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes) // The length is that of an address.
	return last
}
