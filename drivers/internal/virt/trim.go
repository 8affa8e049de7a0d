package virt

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
)

// Cluster API puts these labels on its VMs, and the KubeVirt balancer selects the workers by them.
const (
	ClusterNameLabel = "cluster.x-k8s.io/cluster-name"
	RoleLabel        = "cluster.x-k8s.io/role"
)

// GuestClusterLabel is on Harvester's VMs, and names the cluster that they belong to.
const GuestClusterLabel = "guestcluster.harvesterhci.io/name"

// Only the fields that this file names are kept in memory. The rest of a VM is large, and includes
// cloud-init data with its secrets.
var (
	keptLabels      = []string{ClusterNameLabel, RoleLabel, GuestClusterLabel}
	keptAnnotations = []string{
		virtv1.InstancetypeAnnotation, virtv1.ClusterInstancetypeAnnotation,
		v1.LabelTopologyZone, v1.LabelTopologyRegion,
	}
	keptConditions = []virtv1.VirtualMachineInstanceConditionType{
		virtv1.VirtualMachineInstancePaused, virtv1.VirtualMachineInstanceAgentConnected,
	}
)

// trimmer copies the parts of an object that are kept. These include the labels that Nodes are to get.
type trimmer struct{ labels core.LabelPolicy }

func (t trimmer) vm(vm *virtv1.VirtualMachine) *virtv1.VirtualMachine {
	trimmed := &virtv1.VirtualMachine{
		ObjectMeta: t.meta(vm.ObjectMeta),
		Spec:       virtv1.VirtualMachineSpec{Running: vm.Spec.Running, RunStrategy: vm.Spec.RunStrategy},
		Status: virtv1.VirtualMachineStatus{
			PrintableStatus:     vm.Status.PrintableStatus,
			RestoreInProgress:   vm.Status.RestoreInProgress,
			RunStrategy:         vm.Status.RunStrategy,
			StartFailure:        vm.Status.StartFailure,
			StateChangeRequests: vm.Status.StateChangeRequests,
		},
	}
	if vm.Spec.Template != nil {
		trimmed.Spec.Template = &virtv1.VirtualMachineInstanceTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: t.labels.Pick(vm.Spec.Template.ObjectMeta.Labels)},
			Spec:       trimSpec(vm.Spec.Template.Spec),
		}
	}
	return trimmed
}

func (t trimmer) vmi(vmi *virtv1.VirtualMachineInstance) *virtv1.VirtualMachineInstance {
	trimmed := &virtv1.VirtualMachineInstance{
		ObjectMeta: t.meta(vmi.ObjectMeta),
		Spec:       trimSpec(vmi.Spec),
		Status: virtv1.VirtualMachineInstanceStatus{
			Phase:      vmi.Status.Phase,
			Reason:     vmi.Status.Reason,
			NodeName:   vmi.Status.NodeName,
			Interfaces: vmi.Status.Interfaces,
		},
	}
	for _, condition := range vmi.Status.Conditions {
		if slices.Contains(keptConditions, condition.Type) {
			trimmed.Status.Conditions = append(trimmed.Status.Conditions,
				virtv1.VirtualMachineInstanceCondition{Type: condition.Type, Status: condition.Status})
		}
	}
	if migration := vmi.Status.MigrationState; migration != nil {
		trimmed.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{
			Completed: migration.Completed, Failed: migration.Failed,
		}
	}
	return trimmed
}

func trimSpec(spec virtv1.VirtualMachineInstanceSpec) virtv1.VirtualMachineInstanceSpec {
	trimmed := virtv1.VirtualMachineInstanceSpec{Hostname: spec.Hostname, Networks: spec.Networks}
	for _, nic := range spec.Domain.Devices.Interfaces {
		if nic.Masquerade != nil {
			trimmed.Domain.Devices.Interfaces = append(trimmed.Domain.Devices.Interfaces,
				virtv1.Interface{Name: nic.Name, InterfaceBindingMethod: nic.InterfaceBindingMethod})
		}
	}
	if spec.Domain.Firmware != nil {
		trimmed.Domain.Firmware = &virtv1.Firmware{UUID: spec.Domain.Firmware.UUID}
	}
	return trimmed
}

func (t trimmer) meta(meta metav1.ObjectMeta) metav1.ObjectMeta {
	trimmed := metav1.ObjectMeta{
		Name:              meta.Name,
		UID:               meta.UID,
		ResourceVersion:   meta.ResourceVersion,
		DeletionTimestamp: meta.DeletionTimestamp,
		Labels:            t.labels.Pick(meta.Labels),
	}
	for _, key := range keptLabels {
		if value, ok := meta.Labels[key]; ok {
			metav1.SetMetaDataLabel(&trimmed, key, value)
		}
	}
	for _, key := range keptAnnotations {
		if value, ok := meta.Annotations[key]; ok {
			metav1.SetMetaDataAnnotation(&trimmed, key, value)
		}
	}
	return trimmed
}
