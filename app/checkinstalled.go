package app

import (
	"cmp"
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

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
		account := provider.Account{Installed: true, PerController: in.accountPerController}
		findings = append(findings, checkPods(in))
		if in.elects {
			account.LeaseNamespace, account.LeaseName = in.leaseNamespace, cmp.Or(in.leaseName, usualLease)
			findings = append(findings, checkLease(ctx, guest, account.LeaseNamespace, account.LeaseName))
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

func checkLease(ctx context.Context, guest kubernetes.Interface, namespace, name string) provider.Finding {
	const subject = "installation: lease"
	// The time in the lease is from the leader's clock, which may differ from this machine's.
	const clockSkew = 15 * time.Second
	lease, err := guest.CoordinationV1().Leases(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return warned(subject, "not checked: "+err.Error())
	}
	holder := ptr.Deref(lease.Spec.HolderIdentity, "")
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	if holder == "" || lease.Spec.RenewTime == nil || time.Since(lease.Spec.RenewTime.Time) > duration+clockSkew {
		const message = "no replica holds the Lease %s/%s, so nothing is being done; see the Pod's log"
		return failed(subject, fmt.Sprintf(message, namespace, name))
	}
	return passed(subject, fmt.Sprintf("%s/%s is held by %s", namespace, name, holder))
}
