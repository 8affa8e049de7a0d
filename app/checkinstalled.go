package app

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/cloud-provider/names"
	"k8s.io/utils/ptr"

	"github.com/hyperccm/hyperccm/app/internal/stepdown"
	"github.com/hyperccm/hyperccm/core/provider"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// defaultLease is the name that the framework gives its leader lease.
const defaultLease = "cloud-controller-manager"

// checkInstallations tests the Pods, the lease and the permissions of each hyperccm that
// serves the guest cluster. With none, it tests the permissions of the user's kubeconfig.
func (i *inspection) checkInstallations(
	ctx context.Context, guest kubernetes.Interface, opened cloudconfig.Opened,
) (findings []provider.Finding) {
	var found []installation
	var err error
	if i.installed != nil {
		found = []installation{*i.installed}
	} else if found, err = i.installations(ctx); err != nil {
		findings = append(findings, warned("installation", "not checked: "+err.Error()))
	} else if len(found) == 0 {
		findings = append(findings, passed("installation", "hyperccm is not installed in this cluster yet"))
	}

	usualLease := cmp.Or(i.drivers[opened.Provider()].Lease, defaultLease)
	if len(found) == 0 {
		account := provider.Account{LeaseNamespace: metav1.NamespaceSystem, LeaseName: usualLease}
		return append(findings, i.inspector(opened).CheckPermissions(ctx, guest, account))
	}
	for _, in := range found {
		account := provider.Account{
			Installed: true, PerController: in.accountPerController,
			NoLifecycle: !in.runs(names.CloudNodeLifecycleController), NoServices: !in.runs(names.ServiceLBController),
		}
		lease := cmp.Or(in.leaseName, usualLease)
		findings = append(findings, checkPods(in))
		findings = append(findings, checkLease(ctx, guest, in, lease)...)
		if in.elects {
			account.LeaseNamespace, account.LeaseName = in.leaseNamespace, lease
		}
		if in.kubeconfig == "" {
			account.Namespace, account.ServiceAccount = in.Namespace, cmp.Or(in.Pod.ServiceAccountName, "default")
		} else if i.hostedGuest == nil {
			const why = "not checked, as the Pod has a kubeconfig of its own"
			findings = append(findings, warned("cluster: rights", why))
			continue
		}
		findings = append(findings, i.inspector(opened).CheckPermissions(ctx, guest, account))
	}
	return findings
}

func checkPods(in installation) provider.Finding {
	const subject = "installation"
	count := fmt.Sprintf("%s has %d of %d Pods ready", in, in.Ready, in.Wanted)
	fix := fmt.Sprintf("; see `kubectl -n %s logs %s/%s`, and describe its Pods", in.Namespace, in.Kind, in.Name)
	switch {
	case in.Ready == 0:
		return failed(subject, count+fix)
	case in.Ready < in.Wanted:
		return warned(subject, count+fix)
	}
	return passed(subject, count)
}

// checkLease fails unless hyperccm leads. If it elects no leader, it fails only if another CCM does.
func checkLease(ctx context.Context, guest kubernetes.Interface, in installation, name string) []provider.Finding {
	const subject = "installation: lease"
	lease, err := guest.CoordinationV1().Leases(in.leaseNamespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return []provider.Finding{warned(subject, "not checked: "+err.Error())}
	}
	place, holder, program := in.leaseNamespace+"/"+name, holderOf(lease), renewerOf(lease)
	switch {
	case holder != "" && program != "" && program != stepdown.UserAgent:
		effect := "so hyperccm does nothing"
		if !in.elects {
			effect = "and hyperccm, with --leader-elect=false, works beside it"
		}
		return []provider.Finding{failed(subject, fmt.Sprintf(
			"%s is held by %q of the program %q, %s; uninstall that CCM, or scale it to zero",
			place, holder, program, effect))}
	case !in.elects:
		return nil
	case holder == "":
		return []provider.Finding{failed(subject,
			"no replica holds the Lease "+place+", so nothing is being done; see the Pod's log")}
	}
	return []provider.Finding{passed(subject, place+" is held by "+holder)}
}

// holderOf returns "" for a lease that has run out.
func holderOf(lease *coordinationv1.Lease) string {
	// The time in the lease is from the leader's clock, which may differ from this machine's.
	const clockSkew = 15 * time.Second
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	if lease.Spec.RenewTime == nil || time.Since(lease.Spec.RenewTime.Time) > duration+clockSkew {
		return ""
	}
	return ptr.Deref(lease.Spec.HolderIdentity, "")
}

// renewerOf returns the program that renews a lease, as the API server has noted it.
// The holder's identity does not tell, as each CCM on a host's network has the same hostname.
func renewerOf(lease *coordinationv1.Lease) string {
	for _, entry := range lease.ManagedFields {
		if entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.GetRawString(), `"f:renewTime"`) {
			return entry.Manager
		}
	}
	return ""
}
