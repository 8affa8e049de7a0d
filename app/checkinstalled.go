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
)

// defaultLease is the framework's.
const defaultLease = "cloud-controller-manager"

// checkInstallations tests the Pods, the lease and the permissions of each hyperccm that
// serves the guest cluster. With none, it tests the permissions of the user's kubeconfig.
func (i *inspection) checkInstallations(ctx context.Context, guest kubernetes.Interface, opened platform) (findings []provider.Finding) {
	var found []installation
	var err error
	if i.source != nil {
		found = []installation{*i.source}
	} else if found, err = i.installations(ctx); err != nil {
		findings = append(findings, provider.Finding{Subject: "installation", Status: provider.Warned, Message: "not checked: " + err.Error()})
	} else if len(found) == 0 {
		findings = append(findings, provider.Finding{Subject: "installation", Status: provider.Passed, Message: "hyperccm is not installed in this cluster yet"})
	}

	usualLease := cmp.Or(i.drivers[opened.provider()].Lease, defaultLease)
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
			findings = append(findings, provider.Finding{Subject: "cluster: rights", Status: provider.Warned, Message: "not checked, as the Pod has a kubeconfig of its own"})
			continue
		}
		findings = append(findings, i.inspector(opened).CheckPermissions(ctx, guest, account))
	}
	return findings
}

func checkPods(in installation) provider.Finding {
	finding := provider.Finding{Subject: "installation", Status: provider.Passed, Message: fmt.Sprintf("%s has %d of %d Pods ready", in, in.Ready, in.Wanted)}
	if in.Ready == 0 {
		finding.Status = provider.Failed
	} else if in.Ready < in.Wanted {
		finding.Status = provider.Warned
	}
	if finding.Status != provider.Passed {
		finding.Message += fmt.Sprintf("; see `kubectl -n %s logs %s/%s`, and describe its Pods", in.Namespace, in.Kind, in.Name)
	}
	return finding
}

func checkLease(ctx context.Context, guest kubernetes.Interface, namespace, name string) provider.Finding {
	// clockSkew is allowed between the leader's clock, which the lease has, and this machine's.
	const subject, clockSkew = "installation: lease", 15 * time.Second
	lease, err := guest.CoordinationV1().Leases(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return provider.Finding{Subject: subject, Status: provider.Warned, Message: "not checked: " + err.Error()}
	}
	holder, duration := ptr.Deref(lease.Spec.HolderIdentity, ""), time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second
	if holder == "" || lease.Spec.RenewTime == nil || time.Since(lease.Spec.RenewTime.Time) > duration+clockSkew {
		return provider.Finding{Subject: subject, Status: provider.Failed,
			Message: fmt.Sprintf("no replica holds the Lease %s/%s, so nothing is being done; see the Pod's log", namespace, name)}
	}
	return provider.Finding{Subject: subject, Status: provider.Passed, Message: fmt.Sprintf("%s/%s is held by %s", namespace, name, holder)}
}
