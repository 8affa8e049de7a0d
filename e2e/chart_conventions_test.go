package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// renderedObject has those fields of any object that these tests look at.
type renderedObject struct {
	Kind     string
	Metadata metav1.ObjectMeta
	Rules    []rbacv1.PolicyRule
	Subjects []rbacv1.Subject
	Spec     struct{ Template v1.PodTemplateSpec }
}

func renderObjects(t *testing.T, chart, values string) (objects []renderedObject) {
	t.Helper()
	manifest, err := helmTemplate(t, "team", chart, "--values="+WriteFile(t, "v", values))
	require.NoError(t, err, manifest)
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		var object renderedObject
		require.NoError(t, utilyaml.Unmarshal([]byte(document), &object), document)
		if object.Kind != "" {
			objects = append(objects, object)
		}
	}
	return objects
}

const everythingOn = `
cloudConfig: {inline: "nodes: {fence: true}"}
rbac: {secrets: [a]}
kubeVip: {enabled: true}
metrics: {serviceMonitor: true, alerts: true, dashboard: true}
`

func TestChartNamesAndLabelsEachObjectAsItIsTold(t *testing.T) {
	t.Parallel()
	const common = "commonLabels: {owner: '1', app.kubernetes.io/instance: other}\nserviceAccount: {name: '2'}\n"
	for values, name := range map[string]string{
		"": "team-hyperccm", "nameOverride: ccm": "team-ccm", "nameOverride: ccm\nfullnameOverride: '007'": "007",
	} {
		for _, object := range renderObjects(t, chartDir, everythingOn+common+values) {
			account, what := "2", object.Kind+" "+object.Metadata.Name
			if strings.HasSuffix(object.Metadata.Name, "-kube-vip") {
				account = name + "-kube-vip"
			}
			if object.Kind == "ServiceAccount" {
				assert.Equal(t, account, object.Metadata.Name)
			} else {
				assert.True(t, strings.HasPrefix(object.Metadata.Name, name), what)
			}
			for _, subject := range object.Subjects {
				assert.Equal(t, account, subject.Name, what)
			}
			want := map[string]string{"owner": "1", "app.kubernetes.io/instance": "team"}
			assert.Subset(t, object.Metadata.Labels, want, what)
			if pod := object.Spec.Template; len(pod.Spec.Containers) > 0 {
				assert.Subset(t, pod.Labels, want, what)
				assert.Equal(t, account, pod.Spec.ServiceAccountName, what)
			}
		}
	}
}

func TestChartWorksAsASubchart(t *testing.T) {
	t.Parallel()
	parent := filepath.Dir(WriteFile(t, "Chart.yaml", "{apiVersion: v2, name: parent, version: 1.0.0, "+
		"dependencies: [{name: hyperccm, version: '>=0.0.0', alias: ccm, condition: ccm.enabled}]}"))
	require.NoError(t, os.CopyFS(filepath.Join(parent, "charts", "hyperccm"), os.DirFS(chartDir)))
	const global = "global: {team: a, cattle: {clusterName: demo}}\n"
	objects := renderObjects(t, parent, global+"ccm: {enabled: true, cloudConfig: {inline: a}}")
	deployment := objects[slices.IndexFunc(objects, func(o renderedObject) bool { return o.Kind == "Deployment" })]
	assert.Contains(t, deployment.Spec.Template.Spec.Containers[0].Args, "--cluster-name=demo")
	assert.Empty(t, renderObjects(t, parent, global+"ccm: {enabled: false}"))
	assert.Empty(t, renderObjects(t, chartDir, everythingOn+"enabled: false"))
	assert.Empty(t, renderObjects(t, chartDir, "enabled: false"))
}

func TestBothPodsFitEachKindOfControlPlane(t *testing.T) {
	t.Parallel()
	var pods int
	for _, object := range renderObjects(t, chartDir, everythingOn) {
		pod := &v1.Pod{Spec: object.Spec.Template.Spec}
		if len(pod.Spec.Containers) == 0 {
			continue
		}
		pods++
		for role, fits := range map[string]bool{"control-plane": true, "controlplane": true, "worker": false} {
			node := &v1.Node{}
			node.Labels = map[string]string{v1.LabelOSStable: "linux", "node-role.kubernetes.io/" + role: "true"}
			matched, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
			require.NoError(t, err)
			assert.Equal(t, fits, matched, "%s on %s", object.Kind, role)
		}
		want := v1.Capabilities{Drop: []v1.Capability{"ALL"}}
		if object.Kind == "DaemonSet" {
			want.Add = []v1.Capability{"NET_ADMIN", "NET_RAW"}
		}
		assert.Equal(t, want, *pod.Spec.Containers[0].SecurityContext.Capabilities)
	}
	assert.Equal(t, 2, pods)
}

func TestEachRoleHasOnlyWhatTheValuesTurnOn(t *testing.T) {
	t.Parallel()
	optional := []string{
		"delete nodes", "patch services/status", "list endpointslices", "create endpointslices", "create services",
		"create configmaps", "get secrets", "delete pods",
	}
	const (
		hosted  = "hosted: {kubeconfigSecret: s, kubevirtNamespace: vms}, "
		slicing = `cloudConfig: {inline: "{namespace: vms, loadBalancer: {enableEPSController: true}}"}`
	)
	for values, want := range map[string]string{
		`cloudConfig: {inline: "clusters: []"}`:                                       "delete nodes",
		`cloudConfig: {inline: "clusters: []"}, controllers: [cloud-node]`:            "",
		`cloudConfig: {inline: "provider: libvirt"}, controllers: ["*", -cloud-node]`: "delete nodes",
		`cloudConfig: {existingSecret: s}, provider: proxmox`:                         "delete nodes",
		`cloudConfig: {inline: "[Global]\nserver = a"}`:                               "delete nodes",
		`cloudConfig: {inline: "vcenter: {a: {secretName: s, secretNamespace: m}}"}`:  "delete nodes, get secrets",
		`cloudConfig: {inline: "{namespace: a, loadBalancer: {enabled: false}}"}`:     "delete nodes",
		`cloudConfig: {inline: "contexts: []"}, controllers: [-service, "*"]`:         "delete nodes",

		`cloudConfig: {inline: "namespace: a"}`:      "delete nodes, patch services/status",
		`cloudConfig: {inline: "contexts: []"}`:      "delete nodes, patch services/status, create configmaps",
		`cloudConfig: {inline: "subscriptionId: a"}`: "delete nodes, patch services/status, delete pods",

		`cloudConfig: {existingSecret: s}`: "delete nodes, patch services/status, list endpointslices, " +
			"create configmaps",

		slicing: "delete nodes, patch services/status, list endpointslices",

		hosted + slicing: "list endpointslices, create endpointslices, create services",
		hosted + `cloudConfig: {inline: "namespace: a"}`:                       "create services",
		hosted + `cloudConfig: {existingSecret: s}`:                            "create services",
		hosted + `cloudConfig: {existingSecret: s}, controllers: [cloud-node]`: "",
		hosted + `cloudConfig: {existingSecret: s}, rbac: {endpointSlices: true}`: "list endpointslices, " +
			"create endpointslices, create services",
	} {
		var rules []rbacv1.PolicyRule
		for _, object := range renderObjects(t, chartDir, "{"+values+"}") {
			rules = append(rules, object.Rules...)
		}
		granted := slices.DeleteFunc(slices.Clone(optional), func(right string) bool {
			verb, resource, _ := strings.Cut(right, " ")
			return !slices.ContainsFunc(rules, func(rule rbacv1.PolicyRule) bool {
				return slices.Contains(rule.Verbs, verb) && slices.Contains(rule.Resources, resource)
			})
		})
		assert.Equal(t, want, strings.Join(granted, ", "), values)
	}
}

func TestNoAccountCanTakeAnothersLease(t *testing.T) {
	t.Parallel()
	guest := clusters.guest(t)
	const values = "--set=cloudConfig.existingSecret=s,kubeVip.enabled=true"
	account := install(t, guest.Cluster, chartDir, values).ServiceAccountName
	renamed := install(t, guest.Cluster, chartDir,
		"--set=cloudConfig.existingSecret=s,extraArgs={--leader-elect-resource-name,own}").ServiceAccountName
	may := func(account, verb, lease string) bool {
		review, err := guest.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(),
			&authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User: "system:serviceaccount:kube-system:" + account,
				ResourceAttributes: &authorizationv1.ResourceAttributes{
					Namespace: metav1.NamespaceSystem, Group: "coordination.k8s.io", Resource: "leases",
					Verb: verb, Name: lease,
				},
			}}, metav1.CreateOptions{})
		require.NoError(t, err)
		return review.Status.Allowed
	}
	for account, own := range map[string]string{
		"hyperccm": "cloud-controller-manager", account: "cloud-controller-manager-proxmox", renamed: "own",
		account + "-kube-vip": "plndr-svcs-lock",
	} {
		Until(t, fmt.Sprint(account, " may renew ", own), func() bool { return may(account, "update", own) })
		for _, verb := range []string{"update", "patch", "delete"} {
			assert.False(t, may(account, verb, "kube-controller-manager"), "%s may %s", account, verb)
		}
	}
	assert.True(t, may(account, "get", "cloud-controller-manager-services"), "or Azure's Services would be taken over")
}
