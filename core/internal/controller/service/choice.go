package service

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/hyperccm/hyperccm/core"
)

// servedAnnotation holds a servedBy, as JSON, where several backends serve Services.
// It is written with the finalizer, and says whose object that guards.
const servedAnnotation = "hyperccm.io/served-by"

// servedBy is a stored format.
type servedBy struct {
	Backend string `json:"backend"`
	// Default says that the Service named none. It then stays, even if the default changes.
	Default bool `json:"default,omitempty"`
}

// holder returns the backend that has an object for a Service, or the zero value.
func (c *Controller) holder(service *v1.Service) (note servedBy) {
	if !servicehelpers.HasLBFinalizer(service) {
		return servedBy{}
	}
	// With no note it is from a time of one backend, which is to be listed first.
	if len(c.Backends) == 1 || json.Unmarshal([]byte(service.Annotations[servedAnnotation]), &note) != nil || note.Backend == "" {
		return servedBy{Backend: c.Backends[0], Default: true}
	}
	// If its backend was renamed or removed, only the Service can say which one has it now.
	if name := named(service); !slices.Contains(c.Backends, note.Backend) && slices.Contains(c.Backends, name) {
		return servedBy{Backend: name}
	}
	return note
}

func named(service *v1.Service) string {
	return strings.TrimSpace(service.Annotations[core.BackendKey])
}

// chosen returns the backend that is to serve a Service.
func (c *Controller) chosen(service *v1.Service) servedBy {
	if name := named(service); name != "" {
		return servedBy{Backend: name}
	} else if note := c.holder(service); note.Default {
		return note
	}
	return servedBy{Backend: c.Default, Default: true}
}

// checkChoice fails for a Service that no backend can take.
func (c *Controller) checkChoice(service *v1.Service) error {
	choices := strings.Join(c.Backends, ", ")
	if name := c.holder(service).Backend; name != "" && !slices.Contains(c.Backends, name) {
		return fmt.Errorf("its backend %.80q is no longer in the cloud-config; set the annotation %s to the one that has it now: %s", name, core.BackendKey, choices)
	}
	if name := c.chosen(service).Backend; isBalanced(service) && !slices.Contains(c.Backends, name) {
		return fmt.Errorf("the annotation %s is %.80q; name a backend that serves Services: %s", core.BackendKey, name, choices)
	}
	return nil
}

// isResponsible reports whether a Service is this controller's. Only one is in charge at
// a time: the one that has an object for it, until that is removed.
func (c *Controller) isResponsible(service *v1.Service) bool {
	name := cmp.Or(c.holder(service).Backend, c.chosen(service).Backend)
	return name == c.Backend || !slices.Contains(c.Backends, name) && c.Backend == c.Default
}

// isBalanced leaves a Service with a class to the controller of that class.
func isBalanced(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil && service.DeletionTimestamp == nil
}

func (c *Controller) wantsBalancer(service *v1.Service) bool {
	return isBalanced(service) && c.isResponsible(service) && c.chosen(service).Backend == c.Backend && c.checkChoice(service) == nil
}

func (c *Controller) needsCleanup(service *v1.Service) bool {
	return service.Spec.LoadBalancerClass == nil && servicehelpers.HasLBFinalizer(service) && c.isResponsible(service) &&
		!c.wantsBalancer(service) && !c.isMisdirected(service)
}

// isMisdirected reports whether it falls to this controller to say that a Service's choice is bad.
func (c *Controller) isMisdirected(service *v1.Service) bool {
	return c.isResponsible(service) && c.checkChoice(service) != nil
}

// note returns the value of servedAnnotation for a Service that this controller serves.
func (c *Controller) note(service *v1.Service) string {
	if len(c.Backends) == 1 {
		return ""
	}
	text, _ := json.Marshal(c.chosen(service)) // It always encodes.
	return string(text)
}
