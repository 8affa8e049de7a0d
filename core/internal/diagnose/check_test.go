package diagnose

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/fake"
)

// guarded is a platform with further permissions, and with guests that give one answer.
type guarded struct {
	*fake.Driver
	rights   []core.Right
	guestErr error
}

func (g guarded) CheckRights(context.Context, core.VM) []core.Right { return g.rights }

func (g guarded) GuestHostname(context.Context, core.VM) (string, error) { return "", g.guestErr }

func TestCheckPlatform(t *testing.T) {
	var (
		visible = Finding{"region eu", Passed, "1 VMs are visible"}
		read    = Finding{"region eu: read one VM", Passed, ""}
		asked   = Finding{"region eu: ask guest agents", Passed, ""}
		refused = errors.New("grant it")
	)
	for name, c := range map[string]struct {
		prepare func(*guarded)
		want    Findings
	}{
		"all is well": {func(*guarded) {}, Findings{visible, read, asked}},
		"the list fails": {
			func(g *guarded) { g.SetFault("eu", func(context.Context) error { return refused }) },
			Findings{{"region eu", Failed, "grant it"}},
		},
		"no VM is visible": {
			func(g *guarded) {
				g.Character.Hidden = "A role may hide VMs."
				g.Hide(core.Ref{Scope: "eu", ID: "1"})
			},
			Findings{{
				"region eu", Failed, "no VM is visible; check that this is the right region. A role may hide VMs.",
			}},
		},
		"a guest has no agent": {func(g *guarded) { g.guestErr = refused }, Findings{visible, read, asked}},
		"guests may not be asked": {
			func(g *guarded) { g.guestErr = core.ErrDenied },
			Findings{visible, read, {
				asked.Subject, Warned, "permission denied; without it you lose matching by guest hostname",
			}},
		},
		"an essential permission is missing": {
			func(g *guarded) { g.rights = []core.Right{{Name: "watch", Err: refused}} },
			Findings{visible, read, {"region eu: watch", Failed, "grant it"}, asked},
		},
		"two VMs have the same warning": {
			func(g *guarded) {
				for _, id := range []string{"1", "2"} {
					vm := fake.VM("eu", id, "")
					vm.Warnings = []core.Problem{{Reason: "Odd", Message: "It is odd."}}
					g.Put(vm)
				}
			},
			Findings{{"region eu", Passed, "2 VMs are visible"}, {"region eu: Odd", Warned, "It is odd."}, read, asked},
		},
	} {
		t.Run(name, func(t *testing.T) {
			driver := guarded{Driver: fake.New("eu")}
			driver.Put(fake.VM("eu", "1", fake.UUIDA))
			c.prepare(&driver)
			findings := Inspector{Timeout: time.Minute}.CheckPlatform(t.Context(), core.Backend{Driver: driver})
			assert.Equal(t, c.want, findings)
		})
	}
}

func TestCheckPermissions(t *testing.T) {
	const (
		who      = "the ServiceAccount kube-system/hyperccm"
		running  = "hyperccm runs as " + who + "; grant it: "
		complete = who + " has every permission"
	)
	installed := Account{Installed: true}
	for name, c := range map[string]struct {
		account Account
		// denied is a verb, a resource and a subresource.
		denied  string
		status  Status
		message string
	}{
		"none is missing":   {installed, "", Passed, complete},
		"an essential one":  {installed, "patch nodes status", Failed, running + "patch nodes/status"},
		"one for a feature": {installed, "delete nodes ", Warned, running + "delete nodes"},
		"the lease":         {Account{Installed: true, LeaseName: "l"}, "get leases ", Failed, running + "get leases"},
		"before an installation": {
			Account{}, "list nodes ", Warned, "if hyperccm is to run as " + who + ", grant it: list nodes",
		},
		"a lease without election": {installed, "get leases ", Passed, complete},
		"one that another account has": {
			Account{Installed: true, PerController: true}, "update nodes ", Passed, complete,
		},
		"one for Services that are not served": {installed, "patch services status", Passed, complete},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := kubefake.NewSimpleClientset()
			cluster.PrependReactor("create", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
				review := action.(clienttesting.CreateAction).GetObject().(*authorizationv1.SubjectAccessReview)
				assert.Equal(t, "system:serviceaccount:kube-system:hyperccm", review.Spec.User)
				on := review.Spec.ResourceAttributes
				review.Status.Allowed = fmt.Sprintf("%s %s %s", on.Verb, on.Resource, on.Subresource) != c.denied
				return true, review, nil
			})
			c.account.Namespace, c.account.ServiceAccount = "kube-system", "hyperccm"
			finding := Inspector{}.CheckPermissions(t.Context(), cluster, c.account)
			assert.Equal(t, Finding{"cluster: rights", c.status, c.message}, finding)
		})
	}
}
