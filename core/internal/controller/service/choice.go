package service

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/utils/ptr"

	"github.com/hyperccm/hyperccm/core"
)

// servedAnnotation holds a servedBy, as JSON. It is written with the finalizer, which other
// controllers use too, and says whose object that guards.
const servedAnnotation = "hyperccm.io/served-by"

// servedBy is a stored format.
type servedBy struct {
	// Backend is empty if there was only one, whose name may yet change.
	Backend string `json:"backend,omitempty"`
	// Default says that the Service named none. It then stays, even if the default changes.
	Default bool `json:"default,omitempty"`
	// Class is the loadBalancerClass that the Service had.
	Class string `json:"class,omitempty"`
}

func (s servedBy) String() string {
	text, _ := json.Marshal(s) // It always encodes.
	return string(text)
}

// storedNote returns the Service's note, and whether it has one.
func storedNote(service *v1.Service) (note servedBy, found bool) {
	if json.Unmarshal([]byte(service.Annotations[servedAnnotation]), &note) != nil {
		return servedBy{}, false
	}
	return note, true
}

func named(service *v1.Service) string {
	return strings.TrimSpace(service.Annotations[core.BackendKey])
}

func classOf(service *v1.Service) string { return ptr.Deref(service.Spec.LoadBalancerClass, "") }

func isLoadBalancer(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer && service.DeletionTimestamp == nil
}

func (c *Controller) isConfigured(backend string) bool { return slices.Contains(c.Backends, backend) }

func (c *Controller) accepts(backend string, service *v1.Service) bool {
	return c.Settings[backend].Accepts(classOf(service))
}

// firstToAccept returns the backend for a new Service that names none, or "" if none serves its class.
func (c *Controller) firstToAccept(service *v1.Service) string {
	if c.accepts(c.Default, service) {
		return c.Default
	}
	if i := slices.IndexFunc(c.Backends, func(backend string) bool { return c.accepts(backend, service) }); i >= 0 {
		return c.Backends[i]
	}
	return ""
}

// isBalanced leaves a Service of another class to the controller of that class.
func (c *Controller) isBalanced(service *v1.Service) bool {
	return isLoadBalancer(service) && c.firstToAccept(service) != ""
}

func (c *Controller) hasOurFinalizer(service *v1.Service) bool {
	if !servicehelpers.HasLBFinalizer(service) {
		return false
	}
	_, noted := storedNote(service)
	return noted || c.firstToAccept(service) != ""
}

// holder returns the backend that has an object for a Service, or the zero value.
func (c *Controller) holder(service *v1.Service) servedBy {
	if !servicehelpers.HasLBFinalizer(service) {
		return servedBy{}
	}
	note, _ := storedNote(service)
	// It is from a time of one backend, which is to be listed first.
	if note.Backend == "" {
		return servedBy{Backend: c.Backends[0], Default: true, Class: note.Class}
	}
	// If its backend was renamed or removed, only the Service can say which one has it now.
	if name := named(service); !c.isConfigured(note.Backend) && c.isConfigured(name) {
		return servedBy{Backend: name, Class: note.Class}
	}
	return note
}

// chosen returns the backend that is to serve a Service.
func (c *Controller) chosen(service *v1.Service) servedBy {
	class := classOf(service)
	if name := named(service); name != "" {
		return servedBy{Backend: name, Class: class}
	}
	if holder := c.holder(service); holder.Default && holder.Class == class {
		return holder
	}
	return servedBy{Backend: cmp.Or(c.firstToAccept(service), c.Default), Default: true, Class: class}
}

// checkChoice fails for a Service that no backend can take.
func (c *Controller) checkChoice(service *v1.Service) error {
	holder, chosen, choices := c.holder(service), c.chosen(service), strings.Join(c.Backends, ", ")
	wasServedAsItIs := isLoadBalancer(service) && c.hasOurFinalizer(service) && holder.Backend == chosen.Backend && holder.Class == chosen.Class
	switch {
	case holder.Backend != "" && !c.isConfigured(holder.Backend):
		return fmt.Errorf("its backend %.80q is no longer in the cloud-config; set the annotation %s to the one that has it now: %s", holder.Backend, core.BackendKey, choices)
	case c.isBalanced(service) && !c.isConfigured(chosen.Backend):
		return fmt.Errorf("the annotation %s is %.80q; name a backend that serves Services: %s", core.BackendKey, chosen.Backend, choices)
	case (c.isBalanced(service) || wasServedAsItIs) && !c.accepts(chosen.Backend, service):
		return fmt.Errorf("the backend %s does not serve Services with the loadBalancerClass %q, so this one stays as it is; "+
			"check its loadBalancer.class and loadBalancer.classOnly", chosen.Backend, chosen.Class)
	}
	return nil
}

// isResponsible reports whether a Service is this controller's. Only one is in charge at
// a time: the one that has an object for it, until that is removed.
func (c *Controller) isResponsible(service *v1.Service) bool {
	name := cmp.Or(c.holder(service).Backend, c.chosen(service).Backend)
	return name == c.Backend || !c.isConfigured(name) && c.Backend == c.Default
}

func (c *Controller) wantsBalancer(service *v1.Service) bool {
	return c.isBalanced(service) && c.isResponsible(service) && c.chosen(service).Backend == c.Backend && c.checkChoice(service) == nil
}

func (c *Controller) needsCleanup(service *v1.Service) bool {
	return c.hasOurFinalizer(service) && c.isResponsible(service) && !c.wantsBalancer(service) && !c.isMisdirected(service)
}

// isMisdirected reports whether it falls to this controller to say that a Service's choice is bad.
func (c *Controller) isMisdirected(service *v1.Service) bool {
	return c.isResponsible(service) && c.checkChoice(service) != nil
}

// isUnproven reports whether only the platform can tell if a Service's finalizer is this backend's.
func (c *Controller) isUnproven(service *v1.Service) bool {
	if !servicehelpers.HasLBFinalizer(service) || !c.isResponsible(service) {
		return false
	}
	if !c.hasOurFinalizer(service) {
		// Under classOnly, a LoadBalancer Service with no class is another controller's, whoever made its object.
		return classOf(service) != "" || !isLoadBalancer(service)
	}
	// A file with no `backends` cannot keep the name that its backend had among several.
	return len(c.Backends) == 1 && !c.isConfigured(c.holder(service).Backend)
}

// provenNote is the note for an unproven Service that turns out to have an object here.
func provenNote(service *v1.Service) string {
	note, _ := storedNote(service)
	return servedBy{Default: true, Class: note.Class}.String()
}

// note returns the value of servedAnnotation for a Service that this controller serves.
func (c *Controller) note(service *v1.Service) string {
	stored, noted := storedNote(service)
	switch {
	case len(c.Backends) > 1 || stored.Backend == c.Backend:
		return c.chosen(service).String()
	case !noted && servicehelpers.HasLBFinalizer(service) && classOf(service) == "":
		return "" // A Service that was taken over from another CCM needs no write.
	}
	return servedBy{Default: true, Class: classOf(service)}.String()
}
