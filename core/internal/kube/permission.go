// Package kube holds what all controllers need to write to the cluster: Node
// patches, Events that are not repeated, and the test for a missing permission.
package kube

import (
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"
)

// Timeout bounds one call to the API server.
const Timeout = 30 * time.Second

// IsForbiddenByRBAC reports whether a permission is missing. Admission webhooks and
// quotas answer 403 too, but not in the authorizer's words.
func IsForbiddenByRBAC(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot ")
}

// Permission is an RBAC permission that only one feature needs. The role of the CCM that
// hyperccm replaces may lack it. That feature is then off, and the log says so once.
type Permission struct {
	verbs, consequence string
	warn               sync.Once
}

// NewPermission takes what to grant, and what is lost without it.
func NewPermission(verbs, consequence string) *Permission {
	return &Permission{verbs: verbs, consequence: consequence}
}

// Denied reports whether err says that the permission is missing, and warns the first time.
func (p *Permission) Denied(err error) bool {
	if !IsForbiddenByRBAC(err) {
		return false
	}
	p.warn.Do(func() {
		klog.Warningf("%s: grant hyperccm the permission to %s in this cluster", p.consequence, p.verbs)
	})
	return true
}
