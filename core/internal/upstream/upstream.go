// Package upstream runs the cloud-node controller of k8s.io/cloud-provider, unchanged, and
// holds every assumption that hyperccm makes about it. Its tests run that controller,
// so a release that breaks an assumption fails here.
package upstream

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	cloudconfig "k8s.io/cloud-provider/config"
	nodecontroller "k8s.io/cloud-provider/controllers/node"
	controllersmetrics "k8s.io/component-base/metrics/prometheus/controllers"
)

// Settings are the flags of the framework.
type Settings = cloudconfig.CloudControllerManagerConfiguration

// StartNodeController starts the cloud-node controller. It must be called before the informers start.
func StartNodeController(
	ctx context.Context, gate *Gate, client *Client, provider cloudprovider.Interface, settings Settings,
	metrics *controllersmetrics.ControllerManagerMetrics,
) error {
	controller, err := nodecontroller.NewCloudNodeController(gate, client, provider,
		settings.NodeStatusUpdateFrequency.Duration,
		settings.NodeController.ConcurrentNodeSyncs, settings.NodeController.ConcurrentNodeStatusUpdates)
	if err != nil {
		return err
	}
	if gate.handler == nil {
		return errors.New("the cloud-node controller registered no event handler")
	}
	go controller.RunWithContext(ctx, metrics)
	return nil
}

// Provider is a cloud provider that has only InstancesV2. The life cycle, load balancers and routes are
// served by hyperccm's own controllers, and not by the framework's.
type Provider struct {
	Name string
	// ServesNodes is false if the cloud-config turns instances off.
	ServesNodes bool
	V2          cloudprovider.InstancesV2
}

// ProviderName implements cloudprovider.Interface.
func (p Provider) ProviderName() string { return p.Name }

// InstancesV2 implements cloudprovider.Interface.
func (p Provider) InstancesV2() (cloudprovider.InstancesV2, bool) { return p.V2, p.ServesNodes }

// HasClusterID implements cloudprovider.Interface.
func (Provider) HasClusterID() bool { return true }

// Initialize implements cloudprovider.Interface.
func (Provider) Initialize(cloudprovider.ControllerClientBuilder, <-chan struct{}) {}

// LoadBalancer implements cloudprovider.Interface.
func (Provider) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return nil, false }

// Routes implements cloudprovider.Interface.
func (Provider) Routes() (cloudprovider.Routes, bool) { return nil, false }

// Instances implements cloudprovider.Interface.
func (Provider) Instances() (cloudprovider.Instances, bool) { return nil, false }

// Zones implements cloudprovider.Interface.
func (Provider) Zones() (cloudprovider.Zones, bool) { return nil, false }

// Clusters implements cloudprovider.Interface.
func (Provider) Clusters() (cloudprovider.Clusters, bool) { return nil, false }

// TrimNode returns an informer transform that keeps, of a Node's status, only what hyperccm or the
// framework reads. The API server ignores the rest when the framework sends that Node back in an
// update, and a patch of the status holds only what the framework changed.
func TrimNode(ownCondition v1.NodeConditionType) func(any) (any, error) {
	return func(object any) (any, error) {
		node, ok := object.(*v1.Node)
		if !ok {
			return object, nil
		}
		whole := node.Status
		node.ManagedFields = nil
		node.Status = v1.NodeStatus{
			Addresses:       whole.Addresses,
			VolumesAttached: whole.VolumesAttached,
			NodeInfo:        v1.NodeSystemInfo{SystemUUID: whole.NodeInfo.SystemUUID, BootID: whole.NodeInfo.BootID},
		}
		for _, condition := range whole.Conditions {
			kind := condition.Type
			if kind == v1.NodeReady || kind == v1.NodeNetworkUnavailable || kind == ownCondition {
				node.Status.Conditions = append(node.Status.Conditions, condition)
			}
		}
		return node, nil
	}
}
