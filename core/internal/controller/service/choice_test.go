package service

import (
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/hyperccm/hyperccm/core"
)

func TestWhichBackendDoesWhat(t *testing.T) {
	const none = "-"
	one := map[string]core.ServiceSettings{"a": {}}
	only := map[string]core.ServiceSettings{"a": {Class: "x", ClassOnly: true}}
	two := map[string]core.ServiceSettings{"a": {}, "b": {Class: "x"}}
	for name, c := range map[string]struct {
		backends map[string]core.ServiceSettings
		// note is "-" for a Service with no finalizer.
		class, named, note, want string
	}{
		"a new one":                         {two, "", "", none, "a serves"},
		"a class picks its backend":         {two, "x", "", none, "b serves"},
		"a class and a backend that clash":  {two, "x", "a", none, "a warns"},
		"another controller's class":        {two, "y", "", none, ""},
		"no class, under classOnly":         {only, "", "", none, ""},
		"the old CCM's, under classOnly":    {only, "", "", "", ""},
		"ours from before classOnly":        {only, "", "", `{"default":true}`, "a warns"},
		"its class has left the config":     {one, "x", "", `{"default":true,"class":"x"}`, "a warns"},
		"it has gained a class":             {one, "y", "", `{"default":true}`, "a cleans"},
		"it has gained another's backend":   {two, "x", "", `{"backend":"a","default":true}`, "a cleans"},
		"a class, and a finalizer of whom?": {one, "y", "", "", "a asks"},
		"its backend is gone":               {two, "", "", `{"backend":"c","default":true}`, "a warns"},
		"its backend is gone, or renamed":   {one, "", "", `{"backend":"c","default":true}`, "a asks"},
		"it names the one that has it now":  {one, "", "a", `{"backend":"c","default":true}`, "a serves"},
		"it stays where it is":              {two, "", "", `{"backend":"b","default":true}`, "b serves"},
	} {
		service := newService()
		service.Annotations = map[string]string{core.BackendKey: c.named}
		if c.class != "" {
			service.Spec.LoadBalancerClass = &c.class
		}
		if c.note != none {
			service.Finalizers = []string{servicehelpers.LoadBalancerCleanupFinalizer}
			service.Annotations[servedAnnotation] = c.note
		}
		got, names := "", []string{"a", "b"}[:len(c.backends)]
		for _, backend := range names {
			options := Options{Backend: backend, Backends: names, Default: "a", Settings: c.backends}
			got += roleOf(&Controller{Options: options}, service)
		}
		assert.Equal(t, c.want, got, name)
	}
}

func roleOf(c *Controller, service *v1.Service) string {
	switch {
	case c.isUnproven(service):
		return c.Backend + " asks"
	case c.pathOf(service) == releasePath:
		return c.Backend + " cleans"
	case c.wantsBalancer(service):
		return c.Backend + " serves"
	case c.pathOf(service) == servePath:
		return c.Backend + " warns"
	}
	return ""
}

func TestOnlyAnnotationsThatWereAddedAreRemoved(t *testing.T) {
	service := newService()
	service.Annotations = map[string]string{"users": "true", "defiant": "false"}
	setAdded(service, map[string]string{"users": "true", "defiant": "true", "ours": "true"})
	want := map[string]string{"users": "true", "defiant": "true", "ours": "true", addedAnnotation: "defiant,ours"}
	assert.Equal(t, want, service.Annotations)
	setAdded(service, nil)
	assert.Equal(t, map[string]string{"users": "true"}, service.Annotations)
}
