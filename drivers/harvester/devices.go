package harvester

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/dryrun"
	"github.com/hyperccm/hyperccm/drivers/internal/virt"
)

// The interface map says on which of the guests' devices kube-vip finds each network.
const (
	mapName = "harvester-nad-mapping"
	mapKey  = "interface-nad-mapping"
)

// VMsChanged keeps the interface map current.
func (b *balancer) VMsChanged(ctx context.Context) (bool, error) {
	b.wakeFreed()
	wanted, known := b.wantedMap()
	if written := b.writtenMap(); !known || written != nil && *written == wanted {
		return false, nil
	}
	// Older charts do not grant the permission to write the map, so a refusal is no error.
	if err := b.writeMap(ctx, wanted); err != nil && !apierrors.IsForbidden(err) || dryrun.Active(ctx) {
		return false, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.devices = &wanted
	return true, nil
}

func (b *balancer) writtenMap() *string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.devices
}

// wantedMap returns the interface map as JSON, and whether it is known.
// It is not known under the default cluster name, as nothing then shows which VMs are ours.
func (b *balancer) wantedMap() (string, bool) {
	name := strings.Trim(b.cluster.Name, `"' `)
	if b.cluster.Secondary || name == core.DefaultClusterName {
		return "", false
	}
	if vms, current := b.cluster.VMs(); current {
		return sharedDevices(vms, name)
	}
	return "", false
}

func (b *balancer) writeMap(ctx context.Context, wanted string) error {
	configMaps := b.cluster.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	planned := core.Change{
		Object: "ConfigMap kube-system/" + mapName,
		Verb:   core.Create,
		Fields: []core.FieldChange{{Path: "data." + mapKey, To: wanted}},
	}
	stored, err := configMaps.Get(ctx, mapName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		if dryrun.Note(ctx, planned) {
			return nil
		}
		created := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: mapName}, Data: map[string]string{mapKey: wanted}}
		_, err = configMaps.Create(ctx, created, metav1.CreateOptions{})
		return err
	}
	if err != nil || stored.Data[mapKey] == wanted {
		return err
	}
	planned.Verb, planned.Fields[0].From = core.Update, stored.Data[mapKey]
	if dryrun.Note(ctx, planned) {
		return nil
	}
	stored.Data = labels.Merge(stored.Data, map[string]string{mapKey: wanted})
	_, err = configMaps.Update(ctx, stored, metav1.UpdateOptions{})
	return err
}

// sharedDevices returns, as JSON, the networks that are on the same device in all of the cluster's running VMs.
// With none it returns "", as cloud-provider-harvester does.
func sharedDevices(vms []*core.VM, clusterName string) (text string, known bool) {
	var shared map[string]string
	for _, vm := range vms {
		if vm.Tags[virt.GuestClusterLabel] != clusterName || vm.State != core.Running || len(vm.Devices) == 0 {
			continue
		}
		if !known {
			shared, known = maps.Clone(vm.Devices), true
		}
		maps.DeleteFunc(shared, func(network, device string) bool { return vm.Devices[network] != device })
	}
	if len(shared) == 0 {
		return "", known
	}
	encoded, _ := json.Marshal(shared) // Strings always encode.
	return string(encoded), true
}

// deviceOf returns the guests' device for a network. It returns "" if no network is named, or there is no map.
func (b *balancer) deviceOf(ctx context.Context, network string) (string, error) {
	if network == "" {
		return "", nil
	}
	stored, err := b.cluster.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, mapName, metav1.GetOptions{})
	if apierrors.IsForbidden(err) {
		return "", nil
	} else if err != nil && !apierrors.IsNotFound(err) {
		return "", fmt.Errorf("reading the ConfigMap %s: %w", mapName, err)
	}
	text, exists := "", err == nil
	if exists {
		text = stored.Data[mapKey]
	}
	// Straight after a start, and in a dry run, the ConfigMap has yet to be brought up to date.
	if b.writtenMap() == nil {
		if wanted, known := b.wantedMap(); known {
			text, exists = wanted, true
		}
	}
	var devices map[string]string
	if exists && (json.Unmarshal([]byte(text), &devices) != nil || devices[network] == "") {
		return "", fmt.Errorf("the annotation %snetwork names %.200q, "+
			"which the cluster's VMs do not all have on one device; "+
			"name one of those in the ConfigMap kube-system/%s", cp, network, mapName)
	}
	return devices[network], nil
}
