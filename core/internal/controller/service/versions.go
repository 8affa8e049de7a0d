package service

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/hyperccm/hyperccm/core"
)

// Each function here returns a copy of a Service as it is to be after one step of serve or release.
// The controller writes that copy, and the dry run prints it.

// addedAnnotation is a stored format. It lists, joined by commas, the annotations that hyperccm added
// although a user could have set them too. Only these are removed again.
const addedAnnotation = "hyperccm.io/added-annotations"

// claimed returns the Service with our finalizer and note. If this backend is no Announcer, the Service also
// gets the annotations that keep the programs of the other backends away from it.
func (c *Controller) claimed(service *v1.Service) *v1.Service {
	next := withNote(service, c.note(service))
	if !servicehelpers.HasLBFinalizer(service) {
		next.Finalizers = append(next.Finalizers, servicehelpers.LoadBalancerCleanupFinalizer)
	}
	if c.announcer == nil {
		setAdded(next, c.Ignore)
	}
	return next
}

// proven returns an unproven Service with the note that makes it this backend's, as its object was found here.
func proven(service *v1.Service) *v1.Service {
	note, _ := storedNote(service)
	return withNote(service, servedBy{Default: true, Class: note.Class}.String())
}

func withNote(service *v1.Service, note string) *v1.Service {
	next := service.DeepCopy()
	next.Annotations = merged(next.Annotations, map[string]string{servedAnnotation: note})
	return next
}

// balanced returns the Service with the status, labels and annotations that its balancer has given.
func (c *Controller) balanced(service *v1.Service, balance core.Balance) *v1.Service {
	next := service.DeepCopy()
	if balance.Status != nil && !sameStatus(*balance.Status, service.Status.LoadBalancer) {
		next.Status.LoadBalancer = *balance.Status
	}
	next.Labels = merged(next.Labels, balance.Labels)
	next.Annotations = merged(next.Annotations, balance.Annotations)
	if c.announcer != nil && balance.Withheld {
		setAdded(next, c.announcer.Ignore())
	} else if c.announcer != nil {
		setAdded(next, nil)
	}
	return next
}

// withheld returns the Service closed. The Announcer's program ignores it, and with no address in its status,
// kube-proxy lets nothing in.
func (c *Controller) withheld(service *v1.Service) *v1.Service {
	// The finalizer lets us end the announcement when the Service is deleted.
	if c.wantsBalancer(service) {
		service = c.claimed(service)
	}
	return c.balanced(service, core.Balance{Status: &v1.LoadBalancerStatus{}, Withheld: true})
}

// unmasked returns the Service visible to the Announcer's program again, if it is about to disappear.
// A Service that may stay for a while remains hidden.
func (c *Controller) unmasked(service *v1.Service) *v1.Service {
	next := service.DeepCopy()
	if c.announcer != nil && service.DeletionTimestamp != nil && !lingers(service) {
		setAdded(next, nil)
	}
	return next
}

// lingers reports whether another finalizer keeps a LoadBalancer Service that has been deleted.
func lingers(service *v1.Service) bool {
	isDeleted := service.DeletionTimestamp != nil
	return isDeleted && service.Spec.Type == v1.ServiceTypeLoadBalancer && len(service.Finalizers) > 1
}

// withdrawn returns the Service without the annotations that ask the Announcer's program to announce its address.
func (c *Controller) withdrawn(service *v1.Service) *v1.Service {
	var requests []string
	if c.announcer != nil {
		requests = c.announcer.Requests(service)
	}
	next := service.DeepCopy()
	maps.DeleteFunc(next.Annotations, func(key, _ string) bool { return slices.Contains(requests, key) })
	// Without those annotations, the program may take the address from the status.
	if len(next.Annotations) < len(service.Annotations) {
		c.clearStatus(next)
	}
	return next
}

// released returns the Service without our finalizer, annotations and status.
func (c *Controller) released(service *v1.Service) *v1.Service {
	next := c.withdrawn(service)
	c.clearStatus(next)
	next.Finalizers = slices.DeleteFunc(next.Finalizers, func(name string) bool {
		return name == servicehelpers.LoadBalancerCleanupFinalizer
	})
	delete(next.Annotations, servedAnnotation)
	setAdded(next, nil)
	// From now on nothing checks which address the Service names, so the Announcers' programs must ignore it.
	if lingers(service) {
		setAdded(next, c.Ignore)
	}
	return next
}

// clearStatus spares a Service that has gained a class, as its status is the new controller's by now.
func (c *Controller) clearStatus(service *v1.Service) {
	if class := classOf(service); class == "" || class == c.holder(service).Class {
		service.Status.LoadBalancer = v1.LoadBalancerStatus{}
	}
}

// setAdded gives a Service those of the annotations that it lacks, in place of the ones that were added before.
func setAdded(service *v1.Service, annotations map[string]string) {
	for key := range strings.SplitSeq(service.Annotations[addedAnnotation], ",") {
		delete(service.Annotations, key)
	}
	lacking := map[string]string{}
	for key, value := range annotations {
		if service.Annotations[key] != value {
			lacking[key] = value
		}
	}
	lacking[addedAnnotation] = strings.Join(slices.Sorted(maps.Keys(lacking)), ",")
	service.Annotations = merged(service.Annotations, lacking)
}

// sameStatus takes an absent ipMode for VIP. That is the API server's default, and an older API server
// drops the field.
func sameStatus(a, b v1.LoadBalancerStatus) bool {
	return slices.EqualFunc(a.Ingress, b.Ingress, func(a, b v1.LoadBalancerIngress) bool {
		a.IPMode = cmp.Or(a.IPMode, new(v1.LoadBalancerIPModeVIP))
		b.IPMode = cmp.Or(b.IPMode, new(v1.LoadBalancerIPModeVIP))
		return equality.Semantic.DeepEqual(a, b)
	})
}

// merged applies changes to labels or annotations. An empty value removes one.
func merged(present, changes map[string]string) map[string]string {
	if present == nil {
		present = map[string]string{}
	}
	for key, value := range changes {
		present[key] = value
		if value == "" {
			delete(present, key)
		}
	}
	return present
}
