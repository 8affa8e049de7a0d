package azure

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

// network finds the addresses of VMs during one list. It lists a group's NICs or
// public IPs when a VM first points into that group.
type network struct {
	nics      directory[nic]
	publicIPs directory[publicIP]
}

// nic is the part of a network interface that hyperccm reads.
type nic struct {
	ID, Name   string
	Properties struct{ IPConfigurations limit.List[ipConfiguration] }
}

type ipConfiguration struct {
	Name       string
	Properties struct {
		PrivateIPAddress string
		PublicIPAddress  reference
		Primary          bool
	}
}

type publicIP struct {
	ID string
	// IPAddress is empty until Azure has allocated it.
	Properties struct{ IPAddress string }
}

func (n nic) id() string      { return n.ID }
func (p publicIP) id() string { return p.ID }

// groupNetwork reads the network of standalone and Flex VMs.
func (d *driver) groupNetwork(r *rest) *network {
	return newNetwork(r, func(group, kind string) string {
		return r.url(plan.GroupID(d.subscription, group) + "/providers/Microsoft.Network/" + kind)
	})
}

// setNetwork reads the network of a Uniform scale set, which the group's lists leave out.
func (d *driver) setNetwork(r *rest, set string) *network {
	return newNetwork(r, func(group, kind string) string {
		return r.urlWith(d.inSet(group, set, kind), setNetworkVersion)
	})
}

func newNetwork(r *rest, urlOf func(group, kind string) string) *network {
	return &network{
		nics:      directory[nic]{rest: r, urlOf: urlOf, kind: "networkInterfaces"},
		publicIPs: directory[publicIP]{rest: r, urlOf: urlOf, kind: "publicIPAddresses"},
	}
}

func primaryFirst[T any](items []T, isPrimary func(T) bool) []T {
	if i := slices.IndexFunc(items, isPrimary); i > 0 {
		return slices.Concat(items[i:i+1], items[:i], items[i+1:])
	}
	return items
}

// addresses returns the first address of each family on each NIC, with its public
// IP. The others are Pods' addresses under Azure CNI. With an error, it returns
// what could be read.
func (n *network) addresses(ctx context.Context, m machine) (addresses []core.Address, failure error) {
	isPrimaryNIC := func(r nicReference) bool { return r.Properties.Primary }
	isPrimary := func(c ipConfiguration) bool { return c.Properties.Primary }
	for i, reference := range primaryFirst(m.Properties.NetworkProfile.NetworkInterfaces, isPrimaryNIC) {
		found, err := n.nics.find(ctx, reference.ID)
		failure = cmp.Or(failure, err)
		taken := map[bool]bool{}
		// A lone configuration may not say that it is the primary one.
		for _, configuration := range primaryFirst(found.Properties.IPConfigurations, isPrimary) {
			private, err := netip.ParseAddr(configuration.Properties.PrivateIPAddress)
			if err != nil || taken[private.Is4()] {
				continue
			}
			taken[private.Is4()] = true
			id := found.ID + "/ipConfigurations/" + configuration.Name
			addresses = append(addresses, core.Address{IP: private, ID: id, Network: found.Name, Primary: i == 0})
			public, err := n.publicIPs.find(ctx, configuration.Properties.PublicIPAddress.ID)
			failure = cmp.Or(failure, err)
			if ip, err := netip.ParseAddr(public.Properties.IPAddress); err == nil {
				addresses = append(addresses, core.Address{IP: ip, Network: found.Name, Primary: i == 0, Public: true})
			}
		}
	}
	return addresses, failure
}

// directory looks up the resources of one kind by ID, in any case.
type directory[T interface{ id() string }] struct {
	rest  *rest
	urlOf func(group, kind string) string
	kind  string

	byID map[string]T
	// listed holds the outcome for each group that was tried.
	listed map[string]error
}

func (d *directory[T]) list(ctx context.Context, group string) ([]T, error) {
	items, err := readPages[T](ctx, d.rest, d.urlOf(group, d.kind))
	return items, explain(err)
}

// find returns the zero value for an ID that is empty, or that the list does not have yet.
func (d *directory[T]) find(ctx context.Context, id string) (none T, _ error) {
	if id == "" {
		return none, nil
	}
	if d.byID == nil {
		d.byID, d.listed = map[string]T{}, map[string]error{"": nil}
	}
	group := plan.GroupOf(id)
	if _, tried := d.listed[group]; !tried {
		items, err := d.list(ctx, group)
		d.listed[group] = err
		for _, item := range items {
			d.byID[strings.ToLower(item.id())] = item
		}
	}
	return d.byID[strings.ToLower(id)], d.listed[group]
}
