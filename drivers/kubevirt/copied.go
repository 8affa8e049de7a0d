package kubevirt

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/virt"
)

// copied is stored as JSON in virt.CopiedAnnotation. It says what the tenant had at the last sync, so that
// a change on the tenant's side can be told from an edit on the infra side.
type copied struct {
	// Annotations and Fields name what came from the tenant, and so must go when the tenant drops it.
	Annotations []string `json:"annotations,omitempty"`
	Fields      []string `json:"fields,omitempty"`
	// Digests holds a digest of each of the tenant's values, by its path. Records of older releases lack it.
	Digests map[string]string `json:"digests,omitempty"`
}

// readCopied returns an infra Service's record. If it has none yet, we are adopting the Service.
func readCopied(infra *v1.Service) (record copied, adopting bool) {
	err := json.Unmarshal([]byte(infra.Annotations[virt.CopiedAnnotation]), &record)
	return record, err != nil
}

func digest(text string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(text))) }

func annotationPath(key string) string { return "metadata.annotations[" + key + "]" }

// sharedField is something that either side may set.
type sharedField struct {
	path string
	// tenant and infra are the two values as text, or "" where there is none.
	tenant, infra string
	// take gives the infra Service the tenant's value.
	take func()
	// wasCopied says that the record names the field.
	wasCopied bool
	// onAdoption says whether the field is taken when the infra Service has no record yet.
	onAdoption bool
}

// copyShared writes each shared field whose source has changed, and leaves the others as they are.
// It returns those in which the infra side overrides the tenant.
func copyShared(infra, tenant *v1.Service, infraAnnotations map[string]string) (overridden []core.FieldChange) {
	before, adopting := readCopied(infra)
	now := copied{Digests: map[string]string{}}
	fields := slices.Concat(
		sharedAnnotations(infra, tenant, infraAnnotations, before, &now),
		sharedSpec(infra, tenant, before, &now),
	)
	for _, field := range fields {
		if field.tenant != "" {
			now.Digests[field.path] = digest(field.tenant)
		}
		changed := now.Digests[field.path] != before.Digests[field.path]
		if adopting {
			changed = field.tenant != "" && field.onAdoption
		} else if before.Digests == nil {
			// The release that wrote this record undid every edit, so any difference is the tenant's.
			changed = field.tenant != "" || field.wasCopied
		}
		if changed {
			field.take()
		} else if field.tenant != "" && field.tenant != field.infra {
			overridden = append(overridden, core.FieldChange{Path: field.path, From: field.infra, To: field.tenant})
		}
	}
	text, _ := json.Marshal(now) // Strings always encode.
	metav1.SetMetaDataAnnotation(&infra.ObjectMeta, virt.CopiedAnnotation, string(text))
	return overridden
}

func sharedAnnotations(infra, tenant *v1.Service, configured map[string]string, before copied,
	now *copied,
) (fields []sharedField) {
	source := map[string]string{}
	maps.Copy(source, tenant.Annotations)
	maps.Copy(source, configured)
	now.Annotations = slices.Sorted(maps.Keys(source))
	// An annotation may be set to the empty string, so its value is quoted.
	quoted := func(annotations map[string]string, key string) string {
		if value, has := annotations[key]; has {
			return strconv.Quote(value)
		}
		return ""
	}
	wasCopied := sets.New(before.Annotations...)
	for _, key := range sets.List(wasCopied.Union(sets.KeySet(source))) {
		_, isConfigured := configured[key]
		// cloud-provider-kubevirt copied annotations only at creation. One that was added later has never
		// had an effect, and must not move the address when we adopt the Service.
		movesAddress := slices.Contains(addressAnnotations, key) && !isFreeToMove(infra, source[key])
		fields = append(fields, sharedField{
			path: annotationPath(key), tenant: quoted(source, key), infra: quoted(infra.Annotations, key),
			wasCopied:  wasCopied.Has(key),
			onAdoption: isConfigured || !metav1.HasAnnotation(infra.ObjectMeta, key) && !movesAddress,
			take: func() {
				delete(infra.Annotations, key)
				if value, has := source[key]; has {
					metav1.SetMetaDataAnnotation(&infra.ObjectMeta, key, value)
				}
			},
		})
	}
	return fields
}

func sharedSpec(infra, tenant *v1.Service, before copied, now *copied) (fields []sharedField) {
	to, from := &infra.Spec, tenant.Spec
	add := func(name string, text func(*v1.Service) string, take func()) {
		field := sharedField{path: "spec." + name, tenant: text(tenant), infra: text(infra), take: take}
		// Records of older releases never name the affinity, although it was always copied.
		field.wasCopied = slices.Contains(before.Fields, name) || name == "sessionAffinity"
		// Adoption keeps the present address, rather than honour a request that cloud-provider-kubevirt ignored.
		movesAddress := name == "loadBalancerIP" && !isFreeToMove(infra, from.LoadBalancerIP) ||
			name == "ipFamilyPolicy" && len(infra.Status.LoadBalancer.Ingress) > 0
		field.onAdoption = field.infra == "" && !movesAddress
		if field.tenant != "" {
			now.Fields = append(now.Fields, name)
		}
		fields = append(fields, field)
	}
	add("externalTrafficPolicy", func(s *v1.Service) string { return string(s.Spec.ExternalTrafficPolicy) },
		func() { to.ExternalTrafficPolicy = from.ExternalTrafficPolicy })
	add("sessionAffinity", affinityText,
		func() {
			to.SessionAffinity, to.SessionAffinityConfig = from.SessionAffinity, from.SessionAffinityConfig
		})
	add("loadBalancerSourceRanges",
		func(s *v1.Service) string { return strings.Join(s.Spec.LoadBalancerSourceRanges, ",") },
		func() { to.LoadBalancerSourceRanges = from.LoadBalancerSourceRanges })
	add("loadBalancerIP", func(s *v1.Service) string { return s.Spec.LoadBalancerIP },
		func() { to.LoadBalancerIP = from.LoadBalancerIP })
	add("externalIPs", func(s *v1.Service) string { return strings.Join(s.Spec.ExternalIPs, ",") },
		func() { to.ExternalIPs = from.ExternalIPs })
	// A preference that the tenant's own cluster cannot meet says nothing about the infra Service.
	if asksForDualStack(tenant) && !isDualStack(tenant) {
		return fields
	}
	add("ipFamilyPolicy", dualStackText, func() {
		to.IPFamilyPolicy = new(v1.IPFamilyPolicyPreferDualStack)
		if !isDualStack(tenant) {
			to.IPFamilyPolicy = new(v1.IPFamilyPolicySingleStack)
			to.IPFamilies = to.IPFamilies[:min(len(to.IPFamilies), 1)]
			to.ClusterIPs = to.ClusterIPs[:min(len(to.ClusterIPs), 1)]
		}
	})
	return fields
}

// isFreeToMove reports whether the infra Service can ask for an address without losing one that it has.
func isFreeToMove(infra *v1.Service, ip string) bool {
	isAnother := func(ingress v1.LoadBalancerIngress) bool { return ingress.IP != ip }
	return !slices.ContainsFunc(infra.Status.LoadBalancer.Ingress, isAnother)
}

func affinityText(service *v1.Service) string {
	if service.Spec.SessionAffinity != v1.ServiceAffinityClientIP {
		return ""
	}
	seconds := v1.DefaultClientIPServiceAffinitySeconds
	if config := service.Spec.SessionAffinityConfig; config != nil && config.ClientIP != nil {
		seconds = ptr.Deref(config.ClientIP.TimeoutSeconds, seconds)
	}
	return fmt.Sprintf("ClientIP for %d s", seconds)
}

func dualStackText(service *v1.Service) string {
	if asksForDualStack(service) {
		return "dual stack"
	}
	return ""
}
