// Package virt is what the KubeVirt and Harvester drivers share: the cloud-config, and the
// driver that reports the VMs of one namespace. Each platform brings its own load balancer.
package virt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/semaphore"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	virtv1 "kubevirt.io/api/core/v1"
	virtclient "kubevirt.io/client-go/kubevirt/typed/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/feed"
	"github.com/hyperccm/hyperccm/drivers/internal/kubevip"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

// hostsBudget bounds the wait for hosts. A slow host would otherwise make the read of a VM too old to prove a deletion.
const hostsBudget = 2 * time.Second

// destroyerLabel is on the Nodes of machine-controller, which answers the shutdown taint by deleting the VM.
const destroyerLabel = "machine-controller/owned-by"

type options struct {
	namespace            string
	zones, instanceTypes bool
	labels               core.LabelPolicy
}

type driver struct {
	options
	variant Variant
	server  string
	// names holds the name of each watched VM by its ID.
	names sync.Map
	// listed holds the names from the latest whole list. listing is held while a Get waits for such a list.
	listed  atomic.Pointer[listedNames]
	listing *semaphore.Weighted
	access  *rotating
	dynamic dynamic.Interface
	client  *virtclient.KubevirtV1Client
	vms     resource[*virtv1.VirtualMachine]
	vmis    resource[*virtv1.VirtualMachineInstance]
	hosts   *hosts
}

var (
	_ core.Watcher      = (*driver)(nil)
	_ core.GuestNamer   = (*driver)(nil)
	_ core.ListSharer   = (*driver)(nil)
	_ core.HostGetter   = (*driver)(nil)
	_ core.ServerLister = (*driver)(nil)
	_ core.VIPReporter  = (*driver)(nil)
)

func newDriver(restConfig *rest.Config, variant Variant, options options) (*driver, error) {
	restConfig.UserAgent = "hyperccm"
	restConfig.QPS, restConfig.Burst = 200, 400
	transport, err := rest.TransportFor(restConfig)
	if err != nil {
		return nil, err
	}
	access := &rotating{}
	access.current.Store(&transport)
	httpClient := &http.Client{Transport: limit.Bodies(access, answerLimit)}
	client, virtErr := virtclient.NewForConfigAndClient(restConfig, httpClient)
	coreClient, coreErr := corev1client.NewForConfigAndClient(restConfig, httpClient)
	dynamicClient, dynamicErr := dynamic.NewForConfigAndClient(restConfig, httpClient)
	if err := errors.Join(virtErr, coreErr, dynamicErr); err != nil {
		return nil, err
	}
	vms, vmis := client.VirtualMachines(options.namespace), client.VirtualMachineInstances(options.namespace)
	trim := trimmer{options.labels}
	return &driver{
		options: options,
		variant: variant,
		server:  serverOf(restConfig.Host),
		listing: semaphore.NewWeighted(1),
		access:  access,
		dynamic: dynamicClient,
		client:  client,
		vms: resource[*virtv1.VirtualMachine]{
			name: vmResource, get: vms.Get, watch: vms.Watch, trim: trim.vm,
			page: feed.PageOf[*virtv1.VirtualMachine](vms.List),
		},
		vmis: resource[*virtv1.VirtualMachineInstance]{
			name: vmiResource, get: vmis.Get, watch: vmis.Watch, trim: trim.vmi,
			page: feed.PageOf[*virtv1.VirtualMachineInstance](vmis.List),
		},
		hosts: newHosts(coreClient.Nodes()),
	}, nil
}

// answerLimit sets no limit for a watch, as client-go bounds each of its events.
func answerLimit(request *http.Request) int64 {
	switch {
	case request.URL.Query().Get("watch") == "true":
		return 0
	case strings.HasSuffix(request.URL.Path, "/guestosinfo"):
		return limit.GuestAnswer
	}
	return limit.Answer
}

func (d *driver) Traits() core.Traits {
	form := d.variant.Name + "://<the VM's name>"
	if d.variant.IDIsUID {
		form = d.variant.Name + "://<the VM's UID>"
	}
	return core.Traits{
		ScopeKind: "namespace", ProviderIDs: []string{form},
		RestoresByName: d.variant.IDIsUID, DestroyerLabel: destroyerLabel,
	}
}

func (d *driver) Servers(core.Scope) []string { return []string{d.server} }

func (d *driver) Scopes() []core.Scope { return []core.Scope{d.scope()} }

func (d *driver) VIPAnnotation() string { return kubevip.Addresses }

func (d *driver) scope() core.Scope { return core.Scope(d.namespace) }

func (d *driver) ref(id string) core.Ref { return core.Ref{Scope: d.scope(), ID: id} }

// idOf returns "" for a machine that does not exist, or has no ID.
func (d *driver) idOf(m machine) string {
	switch {
	case m.vm != nil && d.variant.IDIsUID:
		return string(m.vm.UID)
	case m.vm != nil:
		return m.vm.Name
	case m.vmi != nil && !d.variant.IDIsUID:
		return m.vmi.Name
	}
	return ""
}

// Parse takes `<provider>://<ID>`. That has no namespace, so it is the configured one.
func (d *driver) Parse(providerID string) (core.Ref, bool) {
	id, ok := strings.CutPrefix(providerID, d.variant.Name+"://")
	if !ok || len(validation.IsDNS1123Subdomain(id)) > 0 || d.variant.IDIsUID && uuid.Validate(id) != nil {
		return core.Ref{}, false
	}
	return d.ref(id), true
}

func (d *driver) List(ctx context.Context, scope core.Scope) ([]core.VM, error) {
	if err := d.checkScope(scope); err != nil {
		return nil, err
	}
	machines := map[string]machine{}
	vms, err := d.listVMs(ctx)
	if err != nil {
		return nil, err
	}
	for _, vm := range vms {
		machines[vm.Name] = machine{vm: vm}
	}
	vmis, err := d.vmis.listAll(ctx)
	if err != nil {
		return nil, err
	}
	for _, vmi := range vmis {
		machines[vmi.Name] = machine{vm: machines[vmi.Name].vm, vmi: vmi}
	}

	ctx, cancel := context.WithTimeout(ctx, hostsBudget)
	defer cancel()
	listed := make([]core.VM, 0, len(machines))
	for name, m := range machines {
		if d.idOf(m) != "" {
			listed = append(listed, d.describeNow(ctx, name, m))
		}
	}
	return listed, nil
}

func (d *driver) Get(ctx context.Context, ref core.Ref) (core.VM, error) {
	return d.GetSince(ctx, ref, time.Now())
}

// GetSince counts a machine as gone only when it has neither a VM nor a VMI.
func (d *driver) GetSince(ctx context.Context, ref core.Ref, since time.Time) (core.VM, error) {
	if err := d.checkScope(ref.Scope); err != nil {
		return core.VM{}, err
	}
	name, err := d.nameOf(ctx, ref.ID, since)
	if err != nil {
		return core.VM{}, err
	}
	// The VM comes first: its start request is removed only once the VMI exists,
	// so in this order a restart cannot look like a stop.
	vm, err := d.vms.getOrNil(ctx, name)
	if err != nil {
		return core.VM{}, err
	}
	vmi, err := d.vmis.getOrNil(ctx, name)
	if err != nil {
		return core.VM{}, err
	}
	if d.idOf(machine{vm: vm, vmi: vmi}) != ref.ID {
		return core.VM{}, core.ErrGone
	}
	ctx, cancel := context.WithTimeout(ctx, hostsBudget)
	defer cancel()
	return d.describeNow(ctx, name, machine{vm: vm, vmi: vmi}), nil
}

func (d *driver) GetHost(ctx context.Context, scope core.Scope, name string) (core.Host, error) {
	if err := d.checkScope(scope); err != nil {
		return core.Host{}, err
	}
	return d.hosts.get(ctx, name)
}

// readsZones reports whether zones come from the Nodes of the KubeVirt cluster.
func (d *driver) readsZones() bool { return d.zones && !d.variant.ZoneOnVMI }

// GuestHostname avoids the client's own GuestOsInfo, which logs the response of
// every failure through a logger of its own.
func (d *driver) GuestHostname(ctx context.Context, vm core.VM) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, feed.CallTimeout)
	defer cancel()
	body, err := d.client.RESTClient().Get().
		AbsPath("/apis", virtv1.SubresourceGroupName, "v1").
		Namespace(d.namespace).Resource(vmiResource).Name(vm.Name).SubResource("guestosinfo").
		Do(ctx).Raw()
	if err != nil {
		return "", explain(err, "get", vmiResource+"/guestosinfo in API group "+virtv1.SubresourceGroupName)
	}
	var info struct {
		Hostname string `json:"hostname"`
	}
	if json.Unmarshal(body, &info) != nil {
		return "", errors.New("the answer of guestosinfo is not the JSON that KubeVirt sends")
	}
	return info.Hostname, nil
}

func (d *driver) checkScope(scope core.Scope) error {
	if scope != d.scope() {
		return fmt.Errorf("the cloud-config names namespace %q, not %q", d.namespace, scope)
	}
	return nil
}

// describeNow reads the machine's host first, unless that was done lately.
func (d *driver) describeNow(ctx context.Context, name string, m machine) core.VM {
	if host := m.host(); d.readsZones() && host != "" && ctx.Err() == nil {
		d.hosts.refreshZone(ctx, host)
	}
	return d.describe(name, m)
}

func (d *driver) describe(name string, m machine) core.VM {
	vm := core.VM{
		Ref:         d.ref(d.idOf(m)),
		ProviderID:  d.variant.Name + "://" + d.idOf(m),
		Name:        name,
		UUID:        m.uuid(name),
		Hostname:    m.hostname(name),
		GuestAgent:  m.hasCondition(virtv1.VirtualMachineInstanceAgentConnected),
		State:       m.state(),
		Addresses:   m.addresses(d.namespace, d.variant.PrimaryNetwork),
		Host:        m.host(),
		Idle:        m.isIdle(),
		Unwitnessed: m.hasFailed(),
		Failed:      m.failedForGood(),
	}
	vm.UUIDFromName = strings.EqualFold(vm.UUID, uuidFromName(name))
	vm.NodeTags = d.labels.Pick(m.labels()...)
	if m.vmi != nil {
		vm.Booted = m.vmi.Status.Phase == virtv1.Running
		vm.Tags = m.vmi.Labels
		vm.Devices = m.devices(d.namespace)
	}
	if d.instanceTypes && !d.variant.NoInstanceType {
		vm.InstanceType = m.instanceType()
	}
	if d.readsZones() && vm.Host != "" {
		d.hosts.place(&vm)
	} else if d.zones && d.variant.ZoneOnVMI && m.vmi != nil {
		vm.Zone, vm.Region = m.vmi.Annotations[v1.LabelTopologyZone], m.vmi.Annotations[v1.LabelTopologyRegion]
	}
	return vm
}
