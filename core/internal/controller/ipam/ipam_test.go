package ipam

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"pgregory.net/rapid"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/controller/controllertest"
)

func TestAFreeBlockOverlapsNothingAndIsFoundIfThereIsOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// The second ends at the last address of all.
		first := rapid.SampledFrom([][4]byte{{10, 0, 0, 0}, {255, 255, 255, 0}}).Draw(t, "range")
		cidrAt := func(offset, bits int) netip.Prefix {
			return netip.PrefixFrom(netip.AddrFrom4([4]byte{first[0], first[1], first[2], byte(offset)}), bits).Masked()
		}
		b := newBlocks(Range{Cluster: cidrAt(0, 24), MaskSize: 27})
		var used []netip.Prefix
		for range rapid.IntRange(1, 40).Draw(t, "steps") {
			switch step := rapid.SampledFrom([]string{"assign", "assign", "other mask", "delete"}).Draw(t, "step"); {
			case step == "other mask":
				cidr := cidrAt(rapid.IntRange(0, 255).Draw(t, "offset"), rapid.IntRange(23, 29).Draw(t, "bits"))
				used = append(used, cidr)
				b.occupy(cidr)
			case step == "delete" && len(used) > 0:
				i := rapid.IntRange(0, len(used)-1).Draw(t, "which")
				b.release(used[i])
				used = slices.Delete(used, i, i+1)
			default:
				var free []netip.Prefix
				for offset := 0; offset < 256; offset += 32 {
					if !slices.ContainsFunc(used, cidrAt(offset, 27).Overlaps) {
						free = append(free, cidrAt(offset, 27))
					}
				}
				block, found := b.free()
				require.Equal(t, len(free) > 0, found)
				if found {
					require.Contains(t, free, block)
					used = append(used, block)
					b.occupy(block)
				}
			}
		}
	})
}

type rig struct {
	*controllertest.Rig
	t *testing.T
}

func newRig(t *testing.T) rig { return rig{controllertest.New(t, core.DefaultNodeSettings()), t} }

func newNode(name string, cidrs ...string) *v1.Node {
	return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Spec: v1.NodeSpec{PodCIDRs: cidrs}}
}

func (r rig) add(name string, cidrs ...string) {
	_, err := r.Cluster.CoreV1().Nodes().Create(r.t.Context(), newNode(name, cidrs...), metav1.CreateOptions{})
	require.NoError(r.t, err)
	time.Sleep(time.Second)
}

func (r rig) cidrs(name string) []string {
	node, err := r.Cluster.CoreV1().Nodes().Get(r.t.Context(), name, metav1.GetOptions{})
	require.NoError(r.t, err)
	return node.Spec.PodCIDRs
}

// start runs a controller with four IPv4 blocks, of which the Services have the second.
// Its informer watches the given cluster.
func (r rig) start(ctx context.Context, watched *kubefake.Clientset) {
	factory := informers.NewSharedInformerFactory(watched, 0)
	controller, err := NewController(Options{
		Ranges:   []Range{{netip.MustParsePrefix("10.0.0.0/22"), 24}, {netip.MustParsePrefix("fd00::/16"), 80}},
		Reserved: []netip.Prefix{netip.MustParsePrefix("10.0.1.0/28")},
		Informer: factory.Core().V1().Nodes(), Nodes: r.Cluster.CoreV1().Nodes(),
		Client: r.Client, Recorder: r.Recorder,
	})
	require.NoError(r.t, err)
	factory.StartWithContext(ctx)
	r.Go(func() { controller.Run(ctx) })
	time.Sleep(time.Second)
}

func TestNodesGetWhatIsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.add("old", "10.0.0.0/25")
		r.start(t.Context(), r.Cluster)
		for _, name := range []string{"a", "b", "late"} {
			r.add(name)
		}
		assert.Equal(t, []string{"10.0.0.0/25"}, r.cidrs("old"))
		assert.Equal(t, []string{"10.0.2.0/24", "fd00::/80"}, r.cidrs("a"))
		assert.Equal(t, []string{"10.0.3.0/24", "fd00::1:0:0:0/80"}, r.cidrs("b"))
		assert.Empty(t, r.cidrs("late"))
		const exhausted = "Warning CIDRNotAvailable Every /24 of 10.0.0.0/22 is taken, so the Node has no pod CIDR. " +
			"Delete Nodes that are gone, or widen --cluster-cidr."
		assert.Equal(t, []string{exhausted}, r.Events())

		require.NoError(t, r.Cluster.CoreV1().Nodes().Delete(t.Context(), "a", metav1.DeleteOptions{}))
		time.Sleep(time.Second)
		assert.Equal(t, []string{"10.0.2.0/24", "fd00::2:0:0:0/80"}, r.cidrs("late"))
	})
}

func TestACIDRAroundTheClustersRangeTakesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.add("greedy", "0.0.0.0/0", "fd00::/8")
		r.start(t.Context(), r.Cluster)
		r.add("next")
		assert.Equal(t, []string{"10.0.0.0/24", "fd00::/80"}, r.cidrs("next"))
	})
}

func TestANewLeaderWhoseCacheLagsGivesNothingTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.add("just-assigned", "10.0.0.0/24")
		r.add("new")
		r.start(t.Context(), kubefake.NewSimpleClientset(newNode("new")))
		assert.Equal(t, "10.0.2.0/24", r.cidrs("new")[0])
	})
}

func TestAWriteThatMayHaveLandedKeepsItsRange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		until := time.Now().Add(10 * time.Second)
		r.Cluster.PrependReactor("patch", "nodes", func(action clienttesting.Action) (bool, runtime.Object, error) {
			isUnlucky := action.(clienttesting.PatchAction).GetName() == "unlucky"
			return isUnlucky && time.Now().Before(until), nil, errors.New("timed out")
		})
		r.start(t.Context(), r.Cluster)
		r.add("unlucky")
		r.add("next")
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"10.0.0.0/24", "10.0.2.0/24"}, []string{r.cidrs("unlucky")[0], r.cidrs("next")[0]})
	})
}

func TestANodeThatRegistersAgainDoesNotInheritABackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		until := time.Now().Add(5 * time.Minute)
		r.Cluster.PrependReactor("patch", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
			return time.Now().Before(until), nil, errors.New("timed out")
		})
		r.start(t.Context(), r.Cluster)
		r.add("web")
		time.Sleep(time.Until(until))
		require.Empty(t, r.cidrs("web"))

		require.NoError(t, r.Cluster.CoreV1().Nodes().Delete(t.Context(), "web", metav1.DeleteOptions{}))
		r.add("web")
		assert.Len(t, r.cidrs("web"), 2)
	})
}
