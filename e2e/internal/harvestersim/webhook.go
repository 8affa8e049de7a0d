// Package harvestersim stands in for Harvester's load balancer webhook and controller, and
// for kube-vip. It follows harvester/load-balancer-harvester and kube-vip v1.2.3.
package harvestersim

import (
	"cmp"
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"
	virtclient "kubevirt.io/client-go/kubevirt/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

const (
	cp, lb = "cloudprovider.harvesterhci.io/", "loadbalancer.harvesterhci.io/"
	// ClusterLabel is on the VMs that Rancher makes for a guest cluster.
	ClusterLabel = "guestcluster.harvesterhci.io/name"
	project      = "c-q4xz6/p-6vvfz"
)

// Release is a release of Harvester. Their webhooks differ.
type Release int32

// These are the releases of Harvester that the stand-in can follow.
const (
	// V190 keeps a network that is asked for.
	V190 Release = iota
	// V182 overwrites it with the first Multus network of a VM whose name starts with the cluster's.
	V182
	// V180 also refuses a cluster name that no VM is labelled with.
	V180
)

// Harvester stands in for the webhook and the controller that look after the LoadBalancers of a namespace.
type Harvester struct {
	t         harness.T
	objects   client.Client
	vmis      virtclient.VirtualMachineInstanceInterface
	namespace string
	release   atomic.Int32
}

// New registers the webhook, as of V190. The controller runs once Allocate is called.
func New(t harness.T, cluster *harness.Cluster, namespace string) *Harvester {
	t.Helper()
	h := &Harvester{
		t:         t,
		objects:   cluster.Objects,
		namespace: namespace,
		vmis:      virtclient.NewForConfigOrDie(cluster.Admin).VirtualMachineInstances(namespace),
	}
	server := httptest.NewTLSServer(http.HandlerFunc(h.review))
	t.Cleanup(server.Close)
	registration := &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: namespace},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name:                    "validator.harvesterhci.io",
			AdmissionReviewVersions: []string{"v1"},
			SideEffects:             new(registrationv1.SideEffectClassNone),
			TimeoutSeconds:          new(int32(30)),
			ClientConfig: registrationv1.WebhookClientConfig{
				URL:      &server.URL,
				CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{v1.LabelMetadataName: namespace}},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
				Rule: registrationv1.Rule{
					APIGroups:   []string{strings.TrimSuffix(lb, "/")},
					APIVersions: []string{"*"},
					Resources:   []string{"loadbalancers"},
				},
			}},
		}},
	}
	require.NoError(t, h.objects.Create(t.Context(), registration))
	t.Cleanup(func() { require.NoError(t, h.objects.Delete(context.WithoutCancel(t.Context()), registration)) })
	harness.Eventually(t, func() error {
		probe := h.Object("probe")
		err := h.objects.Create(t.Context(), probe, client.DryRunAll)
		if err != nil || probe.GetAnnotations()[lb+"project"] == project {
			return err
		}
		return errors.New("the webhook is not in force yet")
	})
	return h
}

// Run has the webhook behave as that release's.
func (h *Harvester) Run(release Release) { h.release.Store(int32(release)) }

// Object returns a LoadBalancer that has only its name.
func (h *Harvester) Object(name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion(lb + "v1beta1")
	object.SetKind("LoadBalancer")
	object.SetNamespace(h.namespace)
	object.SetName(name)
	return object
}

// Field reads a text field by its dotted path.
func Field(object *unstructured.Unstructured, path string) string {
	value, _, _ := unstructured.NestedString(object.Object, strings.Split(path, ".")...)
	return value
}

// SetField writes a text field by its dotted path.
func SetField(object *unstructured.Unstructured, path, value string) {
	_ = unstructured.SetNestedField(object.Object, value, strings.Split(path, ".")...)
}

func (h *Harvester) review(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	if annotations, err := h.admit(r.Context(), review.Request); err != nil {
		review.Response.Allowed, review.Response.Result = false, &metav1.Status{Message: err.Error()}
	} else {
		value, _ := json.Marshal(annotations)
		review.Response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		review.Response.Patch = fmt.Appendf(nil, `[{"op": "add", "path": "/metadata/annotations", "value": %s}]`, value)
	}
	_ = json.NewEncoder(w).Encode(review)
}

// admit returns the annotations that the object is to have.
func (h *Harvester) admit(ctx context.Context, request *admissionv1.AdmissionRequest) (map[string]string, error) {
	var object, old unstructured.Unstructured
	if err := object.UnmarshalJSON(request.Object.Raw); err != nil {
		return nil, err
	}
	vmis, err := h.vmis.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	release, annotations := Release(h.release.Load()), object.GetAnnotations()
	if request.Operation == admissionv1.Update {
		if err := old.UnmarshalJSON(request.OldObject.Raw); err != nil {
			return nil, err
		}
		for _, path := range []string{"spec.ipam", "spec.workloadType"} {
			if Field(&old, path) != Field(&object, path) {
				return nil, fmt.Errorf("update loadbalancer failed: %s can't be changed", path)
			}
		}
	} else if cluster, labelled := object.GetLabels()[cp+"cluster"]; labelled && release == V180 &&
		!slices.ContainsFunc(vmis.Items, func(vmi virtv1.VirtualMachineInstance) bool {
			return vmi.Labels[ClusterLabel] == cluster
		}) {
		return nil, errors.New("create loadbalancer failed with guest cluster check: it has no running vm")
	}

	network := firstNetwork(vmis.Items, annotations[lb+"cluster"])
	if release == V190 {
		network = cmp.Or(annotations[lb+"network"], annotations[cp+"managementNetwork"], network)
	}
	defaults := labels.Set{lb + "namespace": h.namespace, lb + "project": project, lb + "network": network}
	return labels.Merge(annotations, defaults), nil
}

func firstNetwork(vmis []virtv1.VirtualMachineInstance, cluster string) string {
	for _, vmi := range vmis {
		for _, network := range vmi.Spec.Networks {
			if strings.HasPrefix(vmi.Name, cluster) && network.Multus != nil {
				return network.Multus.NetworkName
			}
		}
	}
	return ""
}
