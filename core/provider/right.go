package provider

import (
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"
)

// right is a permission that only one feature needs. Another CCM's RBAC may
// lack it, which costs that feature and one warning.
type right struct {
	verbs, consequence string
	warn               sync.Once
}

func newRight(verbs, consequence string) *right {
	return &right{verbs: verbs, consequence: consequence}
}

// lacking reports whether err is the refusal of this right.
func (r *right) lacking(err error) bool {
	// Admission webhooks and quotas answer 403 too, but not in the authorizer's words.
	if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), " cannot ") {
		return false
	}
	r.warn.Do(func() {
		klog.Warningf("%s: grant hyperccm the right to %s in this cluster", r.consequence, r.verbs)
	})
	return true
}
