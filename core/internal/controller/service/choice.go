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

// path is what a controller does with a Service.
type path int

const (
	// noPath is for a Service that is not this controller's.
	noPath path = iota
	// servePath is for one that wants a load balancer here, or that must be told why no backend takes it.
	servePath
	// releasePath is for one that has a load balancer here and no longer wants it.
	releasePath
)

func (c *Controller) pathOf(service *v1.Service) path {
	switch {
	case !c.isResponsible(service):
		return noPath
	case c.checkChoice(service) != nil, c.isBalanced(service) && c.chosen(service).Backend == c.Backend:
		return servePath
	case c.hasOurFinalizer(service):
		return releasePath
	}
	return noPath
}

// wantsBalancer reports whether a Service is on the serve path, and this backend can take it.
func (c *Controller) wantsBalancer(service *v1.Service) bool {
	return c.pathOf(service) == servePath && c.checkChoice(service) == nil
}

// isHeld reports whether a Service keeps its load balancer here only because no backend can take it as it now is.
func (c *Controller) isHeld(service *v1.Service) bool {
	return servicehelpers.HasLBFinalizer(service) && c.isResponsible(service) && c.checkChoice(service) != nil
}

// servedAnnotation holds the Service's note: a servedBy, as JSON. Other controllers use the same finalizer, so
// the note is written with it, and says which backend has the load balancer.
const servedAnnotation = "hyperccm.io/served-by"

// servedBy is a stored format.
type servedBy struct {
	// Backend is empty if there was only one, whose name may yet change.
	Backend string `json:"backend,omitempty"`
	// Default says that the Service named no backend. It then stays where it is, even if the default changes.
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

// named returns the backend that a Service names in its annotation, or "".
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
	for _, backend := range c.Backends {
		if c.accepts(backend, service) {
			return backend
		}
	}
	return ""
}

// isBalanced reports whether a Service wants a load balancer of a class that some backend serves.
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
	// The Service was served while there was only one backend. The manual says to list that one first.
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

// checkHolder fails for a Service whose load balancer is on a backend that has left the cloud-config.
func (c *Controller) checkHolder(service *v1.Service) error {
	holder := c.holder(service).Backend
	if holder == "" || c.isConfigured(holder) {
		return nil
	}
	return fmt.Errorf("its backend %.80q is no longer in the cloud-config; "+
		"set the annotation %s to the one that has it now: %s", holder, core.BackendKey, strings.Join(c.Backends, ", "))
}

// checkChoice fails for a Service that no backend can take.
func (c *Controller) checkChoice(service *v1.Service) error {
	if err := c.checkHolder(service); err != nil {
		return err
	}
	holder, chosen := c.holder(service), c.chosen(service)
	if c.isBalanced(service) && !c.isConfigured(chosen.Backend) {
		return fmt.Errorf("the annotation %s is %.80q; name a backend that serves Services: %s",
			core.BackendKey, chosen.Backend, strings.Join(c.Backends, ", "))
	}
	// A Service that has not changed is not released merely because the cloud-config has stopped serving its class.
	isUnchanged := holder.Backend == chosen.Backend && holder.Class == chosen.Class
	wasServedAsItIs := isLoadBalancer(service) && c.hasOurFinalizer(service) && isUnchanged
	if (c.isBalanced(service) || wasServedAsItIs) && !c.accepts(chosen.Backend, service) {
		return fmt.Errorf("the backend %s does not serve Services with the loadBalancerClass %q, "+
			"so this one stays as it is; check its loadBalancer.class and loadBalancer.classOnly",
			chosen.Backend, chosen.Class)
	}
	return nil
}

// isResponsible reports whether a Service is this controller's. Only one is in charge at a time: the one that has
// an object for it, until that is removed. The default backend's controller stands in for one that does not exist.
func (c *Controller) isResponsible(service *v1.Service) bool {
	name := cmp.Or(c.holder(service).Backend, c.chosen(service).Backend)
	return name == c.Backend || !c.isConfigured(name) && c.Backend == c.Default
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
	// A cloud-config that has shrunk to one backend no longer names it, so the note may mean this one.
	return len(c.Backends) == 1 && !c.isConfigured(c.holder(service).Backend)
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
