package kubevirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/dryrun"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
	"github.com/hyperccm/hyperccm/drivers/internal/virt"
)

const (
	tenantNameLabel      = "cluster.x-k8s.io/tenant-service-name"
	tenantNamespaceLabel = "cluster.x-k8s.io/tenant-service-namespace"

	// These name the indexes of the infra Services and of their EndpointSlices.
	byTenant   = "tenant"
	byService  = "service"
	everything = "everything"
)

// infraName matches the names that ObjectName gives.
var infraName = regexp.MustCompile(`^a[0-9a-f]{31}$`)

// balancer gives each Service a LoadBalancer Service in the KubeVirt cluster.
type balancer struct {
	virt.LoadBalancerSettings
	infraLabels, infraAnnotations map[string]string
	services, slices              *objects.Store
	cluster                       core.Cluster
	// lastMatch holds the selectorMatch as of the last change to the VMs.
	lastMatch atomic.Int32
}

var (
	_ core.Previewer = (*balancer)(nil)
	_ core.Narrower  = (*balancer)(nil)
)

func newBalancer(options virt.BalancerOptions) core.Balancer {
	services := v1.SchemeGroupVersion.WithResource("services")
	endpointSlices := discoveryv1.SchemeGroupVersion.WithResource("endpointslices")
	return &balancer{
		LoadBalancerSettings: options.Settings,
		infraLabels:          options.InfraLabels,
		infraAnnotations:     options.InfraAnnotations,
		services:             objects.New(options.Client, services, "Service", options.Namespace),
		slices:               objects.New(options.Client, endpointSlices, "EndpointSlice", options.Namespace),
	}
}

func (b *balancer) Start(ctx context.Context, cluster core.Cluster) {
	b.cluster = cluster
	serviceOf := func(slice *objects.Object) string { return slice.GetLabels()[discoveryv1.LabelServiceName] }
	b.slices.AddIndex(byService, serviceOf)
	b.services.AddIndex(byTenant, func(infra *objects.Object) string {
		return infra.GetLabels()[tenantNamespaceLabel] + "/" + infra.GetLabels()[tenantNameLabel]
	})
	b.services.AddIndex(everything, func(*objects.Object) string { return "" })
	b.services.Start(ctx, func(infra *objects.Object) { cluster.Changed(infra.GetName()) })
	b.slices.Start(ctx, func(slice *objects.Object) { cluster.Changed(serviceOf(slice)) })
}

func (b *balancer) ObjectName(_ string, service *v1.Service) string {
	return cloudprovider.DefaultLoadBalancerName(service)
}

func (b *balancer) UsesEndpoints() bool { return b.EnableEPSController }

func (b *balancer) CheckRights(ctx context.Context) []core.Right {
	permissions := []core.Right{b.services.CheckRights(ctx)}
	if b.EnableEPSController {
		permissions = append(permissions, b.slices.CheckRights(ctx))
	}
	return permissions
}

func (b *balancer) Preview(ctx context.Context, demand core.Demand) core.Preview {
	return dryrun.Preview(ctx, b, demand)
}

func (b *balancer) Ensure(ctx context.Context, tenant *v1.Service) (balance core.Balance, _ error) {
	if len(content.IsLabelValue(b.cluster.Name)) > 0 {
		return balance, fmt.Errorf("--cluster-name is %q, which is no valid label value; "+
			"remove any quotes that are part of it", b.cluster.Name)
	}
	balance.Object = b.services.Describe(b.ObjectName("", tenant))
	leftovers, err := b.clearLeftovers(ctx, tenant)
	if err != nil {
		return balance, err
	}
	stored, infra, err := b.infraOf(ctx, tenant)
	if err != nil {
		return balance, err
	}
	asked, err := b.vet(ctx, tenant, infra)
	if err != nil {
		return balance, err
	} else if stored == nil && len(asked.Spec.Ports) == 0 {
		return balance, errors.New(virt.JoinSentences(asked.warnings...))
	}
	var overridden []core.FieldChange
	shape := func(infra *v1.Service) { overridden = b.shape(infra, asked) }
	if stored, err = objects.Edit(ctx, b.services, stored, shape); err != nil {
		return balance, err
	}
	if len(overridden) > 0 {
		dryrun.Note(ctx, core.Change{Object: balance.Object, Verb: core.Leave, Fields: overridden})
	}
	if b.EnableEPSController {
		if stored, balance.NoNodes, err = b.ensureSlices(ctx, stored, tenant); err != nil {
			return balance, err
		}
	}
	if infra, err = objects.As[v1.Service](stored); err != nil {
		return balance, err
	}

	warnings := slices.Concat(asked.warnings, b.unhonoured(infra, tenant, overridden))
	warnings = append(warnings, b.checkSelector(infra, tenant))
	balance.Status = &infra.Status.LoadBalancer
	for _, ingress := range infra.Status.LoadBalancer.Ingress {
		balance.Addresses = append(balance.Addresses, cmp.Or(ingress.IP, ingress.Hostname))
	}
	if len(balance.Addresses) == 0 {
		balance.Pending, balance.Refused = whyNoAddress(balance.Object, infra)
		warnings = append(warnings, b.services.Hint(leftovers))
	}
	balance.Warning = virt.JoinSentences(warnings...)
	return balance, nil
}

// infraOf returns a tenant's infra Service, both as it is stored and as a Go type.
// If there is none, the first is nil and the second is the zero value.
func (b *balancer) infraOf(ctx context.Context, tenant *v1.Service) (*objects.Object, *v1.Service, error) {
	stored, err := b.services.Get(ctx, b.ObjectName("", tenant))
	if err != nil {
		return nil, nil, err
	}
	infra, err := objects.As[v1.Service](stored)
	return stored, infra, err
}

// whyNoAddress repeats the conditions that the infra cluster's load balancer has set.
// A condition that is false counts as a refusal.
func whyNoAddress(object string, infra *v1.Service) (message string, refused bool) {
	message = object + " of the KubeVirt cluster has no address yet."
	for _, condition := range infra.Status.Conditions {
		message = strings.TrimSpace(fmt.Sprintf("%s %.500s", message, condition.Message))
		refused = refused || condition.Status == metav1.ConditionFalse
	}
	return message, refused
}

// clearLeftovers deletes the infra Services that were made for earlier tenant Services of the same name,
// because one of them may hold the address that this Service needs.
func (b *balancer) clearLeftovers(ctx context.Context, tenant *v1.Service) (leftovers objects.Leftovers, _ error) {
	namesakes, err := b.services.Find(ctx, byTenant, tenant.Namespace+"/"+tenant.Name)
	if err != nil {
		return leftovers, err
	}
	for _, infra := range namesakes {
		if infra.GetName() != b.ObjectName("", tenant) && infraName.MatchString(infra.GetName()) {
			// A label that is missing, or that infraLabels sets for every cluster, identifies no cluster.
			// So it is treated like the default cluster name.
			labelled := infra.GetLabels()[virt.ClusterNameLabel]
			if labelled == b.infraLabels[virt.ClusterNameLabel] || labelled == "" {
				labelled = core.DefaultClusterName
			}
			leftovers.Add(infra, labelled, b.cluster)
		}
	}
	return leftovers, b.services.Delete(ctx, leftovers.Proven...)
}

func (b *balancer) Remove(ctx context.Context, tenant *v1.Service) error {
	name := b.ObjectName("", tenant)
	stored, err := b.services.GetLive(ctx, name)
	if err != nil || stored == nil {
		return err
	}
	if err := b.services.Delete(ctx, stored); err != nil || !b.EnableEPSController {
		return err
	}
	// The infra Service owns its slices, so the garbage collector removes any that we may not.
	ourLabels := labels.Set{discoveryv1.LabelServiceName: name, discoveryv1.LabelManagedBy: sliceManager}
	if ours, err := b.slices.ListLive(ctx, ourLabels); err == nil {
		_ = b.slices.Delete(ctx, ours...)
	}
	return nil
}
