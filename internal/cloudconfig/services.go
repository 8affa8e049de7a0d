package cloudconfig

import (
	"slices"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/hyperccm/hyperccm/core"
)

// CheckServices notes what is wrong with the common keys of a `loadBalancer` section.
func (f *File) CheckServices(settings core.ServiceSettings) {
	f.CheckClass("loadBalancer.class", settings.Class)
	if settings.ClassOnly && settings.Class == "" {
		f.Errorf("loadBalancer.classOnly", "no Service would be served; set loadBalancer.class too")
	}
	isBad := func(uid string) bool { return uuid.Validate(uid) != nil }
	if slices.ContainsFunc(settings.FormerClusterUIDs, isBad) {
		f.Errorf("loadBalancer.formerClusterUIDs",
			"not a UID; write that of the former cluster's namespace kube-system")
	}
}

// CheckClass notes an error about a key whose value no Service could have as its loadBalancerClass.
func (f *File) CheckClass(key, class string) {
	if class != "" && len(content.IsLabelKey(class)) > 0 {
		f.Errorf(key, "not a loadBalancerClass; write one such as example.com/internal")
	}
}
