package plan

import (
	"fmt"
	"net/netip"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hyperccm/hyperccm/core"
)

const (
	providers = "/subscriptions/s/resourceGroups/g/providers/"
	uniform   = providers + "Microsoft.Compute/virtualMachineScaleSets/uniform"
	flex      = providers + "Microsoft.Compute/virtualMachineScaleSets/flex"
)

func configurationOf(number int) string {
	return fmt.Sprintf("%sMicrosoft.Network/networkInterfaces/nic-%d/ipConfigurations/ip-%[2]d", providers, number)
}

// node returns the Node node-<number>, on a running standalone VM with the address 10.0.0.<number>.
func node(number int, changes ...func(*core.Member)) core.Member {
	ip := netip.AddrFrom4([4]byte{10, 0, 0, byte(number)})
	member := core.Member{
		Name: fmt.Sprint("node-", number), IPs: []netip.Addr{ip},
		VM: &core.VM{
			State:     core.Running,
			Addresses: []core.Address{{IP: ip, Primary: true, ID: configurationOf(number)}},
		},
	}
	for _, change := range changes {
		change(&member)
	}
	return member
}

func excluded(m *core.Member)     { m.Excluded = true }
func unseen(m *core.Member)       { m.VM = nil }
func hibernated(m *core.Member)   { m.VM.State = core.Suspended }
func stopped(m *core.Member)      { m.VM.State = core.Stopped }
func inFlexSet(m *core.Member)    { m.VM.Tags = map[string]string{FlexSetKey: flex} }
func inOtherGroup(m *core.Member) { m.Labels = map[string]string{GroupLabel: "other"} }
func controlPlane(m *core.Member) {
	m.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
}

func inUniformSet(m *core.Member) {
	address := &m.VM.Addresses[0]
	nic := uniform + "/virtualMachines/" + m.Name + "/networkInterfaces/nic"
	address.ID = nic + "/ipConfigurations/" + path.Base(address.ID)
}

func TestMovesOfAPoolOfNICs(t *testing.T) {
	for name, c := range map[string]struct {
		members []core.Member
		// inside are the numbers of those in the pool. All were once seen as Nodes, apart from 9.
		inside []int
		want   []string
	}{
		"a new Node joins": {
			members: []core.Member{node(1), node(2)}, inside: []int{1}, want: []string{"join ip-2"},
		},
		"a deleted Node leaves": {
			members: []core.Member{node(1)}, inside: []int{1, 2}, want: []string{"leave ip-2"},
		},
		"a stranger leaves only if it is marked": {
			members: []core.Member{node(1)}, inside: []int{1, 9}, want: []string{"leave ip-9 if marked"},
		},
		"an excluded Node leaves": {
			members: []core.Member{node(1), node(2, excluded)}, inside: []int{1, 2}, want: []string{"leave ip-2"},
		},
		"a Node of another group leaves": {
			members: []core.Member{node(1), node(2, inOtherGroup)}, inside: []int{1, 2},
			want: []string{"leave ip-2"},
		},
		"all stay if all are excluded": {
			members: []core.Member{node(1, excluded), node(2, excluded)}, inside: []int{1},
		},
		"the control plane does not join": {
			members: []core.Member{node(1), node(2, controlPlane)}, inside: []int{1},
		},
		"the control plane leaves only if marked": {
			members: []core.Member{node(1), node(2, controlPlane)}, inside: []int{1, 2},
			want: []string{"leave ip-2 if marked"},
		},
		"a Node whose VM is not seen stays": {
			members: []core.Member{node(1, unseen)}, inside: []int{1},
		},
		"a stopped standalone VM joins": {
			members: []core.Member{node(1, stopped)}, want: []string{"join ip-1"},
		},
		"a stopped instance waits until it is run": {
			members: []core.Member{node(1, inUniformSet, stopped), node(2, inUniformSet)},
			want:    []string{"join ip-2"},
		},
		"so does a hibernated one": {
			members: []core.Member{node(1, inUniformSet, hibernated)},
		},
	} {
		w, known := newWorld("c"), map[string]string{}
		var pool Pool
		for _, number := range c.inside {
			// ARM spells an ID in a pool as it likes.
			pool.Configurations = append(pool.Configurations, Ref{ID: strings.ToUpper(configurationOf(number))})
			if number != 9 {
				known[strings.ToLower(configurationOf(number))] = node(number).Name
			}
		}
		w.Members, w.Balancers[Public].Properties.Pools = c.members, []Child[Pool]{{Name: "c", Properties: pool}}

		var got []string
		for _, move := range w.Moves(Public, false, known) {
			text := map[bool]string{true: "join ", false: "leave "}[move.Join] + Ref{ID: move.Configuration}.name()
			if move.IfMarked {
				text += " if marked"
			}
			got = append(got, text)
		}
		assert.ElementsMatch(t, c.want, got, name)
	}
}

func TestMovesOfTheModelsOfScaleSets(t *testing.T) {
	for name, c := range map[string]struct {
		members []core.Member
		// want says, for each set that is moved, whether it joins.
		want map[string]bool
	}{
		"a standalone VM has no model": {
			members: []core.Member{node(1)}, want: map[string]bool{},
		},
		"both kinds of set join": {
			members: []core.Member{node(1, inUniformSet), node(2, inFlexSet)},
			want:    map[string]bool{"uniform": true, "flex": true},
		},
		"one Node that serves is enough": {
			members: []core.Member{node(1, inFlexSet), node(2, inFlexSet, excluded)},
			want:    map[string]bool{"flex": true},
		},
		"a set of excluded Nodes is left alone": {
			members: []core.Member{node(1), node(2, inUniformSet, excluded)}, want: map[string]bool{},
		},
		"none leaves if all are excluded": {
			members: []core.Member{node(2, inUniformSet, excluded)}, want: map[string]bool{},
		},
		"the control plane's is left alone": {
			members: []core.Member{node(1), node(2, inUniformSet, controlPlane)}, want: map[string]bool{},
		},
	} {
		w, got := newWorld("c"), map[string]bool{}
		w.Members = c.members
		for set, move := range w.ModelMoves(Public, false) {
			got[path.Base(set)] = move.Join
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestPoolOfAddresses(t *testing.T) {
	for name, c := range map[string]struct {
		members       []core.Member
		present, want string
	}{
		"a new Node is added": {
			members: []core.Member{node(1), node(2)}, present: "node-1=10.0.0.1",
			want: "node-1=10.0.0.1 node-2=10.0.0.2",
		},
		"an entry keeps its name": {
			members: []core.Member{node(1)}, present: "old=10.0.0.1", want: "old=10.0.0.1",
		},
		"a new address replaces the old": {
			members: []core.Member{node(1)}, present: "node-1=10.0.0.7", want: "node-1=10.0.0.1",
		},
		"a stranger is removed": {
			members: []core.Member{node(1)}, present: "node-1=10.0.0.1 other=10.0.0.9", want: "node-1=10.0.0.1",
		},
		"an excluded Node is removed": {
			members: []core.Member{node(1), node(2, excluded)}, present: "node-1=10.0.0.1 node-2=10.0.0.2",
			want: "node-1=10.0.0.1",
		},
		"all stay if all are excluded": {
			members: []core.Member{node(1, excluded)}, present: "node-1=10.0.0.1", want: "node-1=10.0.0.1",
		},
		"a Node whose VM is not seen stays": {
			members: []core.Member{node(1, unseen), node(2, unseen)}, present: "node-1=10.0.0.7",
			want: "node-1=10.0.0.7",
		},
		"a name that is taken is not repeated": {
			members: []core.Member{node(1), node(2)}, present: "node-2=10.0.0.1",
			want: "node-2=10.0.0.1 ip-10.0.0.2=10.0.0.2",
		},
	} {
		w := newWorld("c")
		w.Members = c.members
		var present Pool
		for entry := range strings.FieldsSeq(c.present) {
			entryName, ip, _ := strings.Cut(entry, "=")
			address := Child[PoolAddress]{Name: entryName, Properties: PoolAddress{IP: ip}}
			present.Addresses = append(present.Addresses, address)
		}
		planned := w.IPPool(present, false)
		var got []string
		for _, entry := range planned.Addresses {
			got = append(got, entry.Name+"="+entry.Properties.IP)
		}
		assert.Equal(t, c.want, strings.Join(got, " "), name)
		assert.Equal(t, planned, w.IPPool(planned, false), "%s: a second plan changes nothing", name)
	}
}

func TestANICAfterAMove(t *testing.T) {
	poolOf := func(balancer string) string {
		return providers + "Microsoft.Network/loadBalancers/" + balancer + "/backendAddressPools/c"
	}
	join := Move{Pool: poolOf("c"), Configuration: configurationOf(1), Join: true, Node: "node-1"}
	leave := Move{Pool: poolOf("c"), Configuration: configurationOf(1)}
	leaveIfMarked := Move{Pool: poolOf("c"), Configuration: configurationOf(1), IfMarked: true}
	// A state is the NIC's load balancers, and then its mark.
	type state struct{ balancers, mark string }
	for name, c := range map[string]struct {
		before, want state
		move         Move
		members      []core.Member
	}{
		"it joins, and is marked": {move: join, want: state{"c", "node-1"}},
		"it joins beside an internal one": {
			move: join, before: state{"other-internal", ""}, want: state{"other-internal c", "node-1"},
		},
		"it cannot join a second public one":   {move: join, before: state{"other", ""}, want: state{"other", ""}},
		"it loses the mark with its last pool": {move: leave, before: state{"c", "node-1"}},
		"it keeps the mark for another pool": {
			move: leave, before: state{"c c-internal", "node-1"}, want: state{"c-internal", "node-1"},
		},
		"one that was never marked stays":      {move: leaveIfMarked, before: state{"c", ""}, want: state{"c", ""}},
		"one marked for a deleted Node leaves": {move: leaveIfMarked, before: state{"c", "node-1"}},
		"one marked for an unseen Node stays": {
			move: leaveIfMarked, before: state{"c", "node-1"}, want: state{"c", "node-1"},
			members: []core.Member{node(1, unseen)},
		},
	} {
		configuration := Child[IPConfiguration]{Name: "ip-1"}
		for balancer := range strings.FieldsSeq(c.before.balancers) {
			configuration.Properties.Pools = append(configuration.Properties.Pools, Ref{ID: poolOf(balancer)})
		}
		present := Resource[NIC]{Properties: NIC{Configurations: []Child[IPConfiguration]{configuration}}}
		if c.before.mark != "" {
			present.Tags = map[string]string{NodeTag: c.before.mark}
		}
		stateOf := func(nic Resource[NIC]) state {
			var balancers []string
			for _, pool := range nic.Properties.Configurations[0].Properties.Pools {
				balancers = append(balancers, path.Base(path.Dir(path.Dir(pool.ID))))
			}
			return state{strings.Join(balancers, " "), nic.Tags[NodeTag]}
		}
		assert.Equal(t, c.want, stateOf(MovedNIC(present, []Move{c.move}, c.members)), name)
		assert.Equal(t, c.before, stateOf(present), "%s: the NIC that was given is not changed", name)
	}
}

func TestWhatHoldsAnIPConfiguration(t *testing.T) {
	instance := uniform + "/virtualMachines/0"
	for configuration, want := range map[string][]string{
		configurationOf(1): {providers + "Microsoft.Network/networkInterfaces/nic-1", ""},
		instance + "/networkInterfaces/nic/ipConfigurations/ip": {instance, uniform},
		instance: {"", ""},
		"":       {"", ""},
	} {
		holder, set := Holder(configuration)
		assert.Equal(t, strings.ToLower(want[0]), holder, configuration)
		assert.Equal(t, strings.ToLower(want[1]), set, configuration)
	}
}
