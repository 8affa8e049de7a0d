package e2e

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/provider"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

// dryRun runs `hyperccm services`, and returns its reports by the Services' names.
func dryRun(
	t *testing.T, guest *Guest, cloudConfig, clusterName string,
) (reports map[string]provider.ServiceReport, exitCode int) {
	t.Helper()
	output, exitCode := inspect(t, guest, cloudConfig, "services", "-o", "json", "--cluster-name="+clusterName)
	var survey provider.ServiceSurvey
	require.NoError(t, json.Unmarshal([]byte(output), &survey), output)
	reports = map[string]provider.ServiceReport{}
	for _, report := range survey.Services {
		reports[report.Name] = report
	}
	return reports, exitCode
}

func verbsOf(report provider.ServiceReport) (verbs []core.Verb) {
	for _, change := range report.Changes {
		verbs = append(verbs, change.Verb)
	}
	return verbs
}

func TestServicesShowsWhatAStartWouldDo(t *testing.T) {
	onBothPlatforms(t, func(t *testing.T, r serviceRig) {
		r.worker("worker", "192.0.2.1")
		// On Harvester, a VM with no Multus network gives its Node no address.
		r.Edit("worker", func(n *v1.Node) {
			n.Annotations = map[string]string{"alpha.kubernetes.io/provided-node-ip": "192.0.2.1"}
		})
		r.allocate()
		ccm := r.start()
		fine := r.expose("fine", nil)
		lost := r.expose("lost", nil)
		leaving := r.expose("leaving", nil)
		address := r.awaitAddress(fine)
		r.awaitAddress(lost)
		r.awaitAddress(leaving)
		r.Await("worker", Initialised)
		r.assertQuietRestart(ccm).Stop()
		reports, code := dryRun(t, r.Guest, r.cloudConfig, "demo")
		assert.Zero(t, code, "%+v", reports)
		output, code := inspect(t, r.Guest, r.cloudConfig, "check", "--cluster-name=demo")
		assert.Zero(t, code, output)
		assert.Contains(t, output, "would renumber none of 3")

		for _, object := range r.objects() {
			if slices.Contains(slices.Collect(maps.Values(object.GetLabels())), "lost") {
				require.NoError(t, r.infra.Delete(t.Context(), object))
			}
		}
		r.awaitObjects(2)
		require.NoError(t, r.Objects.Delete(t.Context(), leaving))
		fresh := r.expose("fresh", nil)
		r.expose("classed", ofClass("example.com/other"))

		writes := r.platformWrites()
		reports, code = dryRun(t, r.Guest, r.cloudConfig, "demo")
		assert.Equal(t, 1, code)
		require.Len(t, reports, 5)
		assert.Equal(t, "ignore", reports["classed"].Action)
		assert.Equal(t, provider.ServiceReport{
			Namespace: fine.Namespace, Name: "fine", Backend: reports["fine"].Backend, Object: reports["fine"].Object,
			Addresses: []string{address}, AddressesAfter: []string{address}, Action: "none",
		}, reports["fine"])
		assert.True(t, reports["lost"].Renumbers)
		assert.False(t, reports["fresh"].Renumbers || reports["leaving"].Renumbers)
		assert.Equal(t, []core.Verb{core.Create, core.Update}, verbsOf(reports["fresh"]))
		assert.Equal(t, []core.Verb{core.Delete, core.Update}, verbsOf(reports["leaving"]))

		output, _ = inspect(t, r.Guest, r.cloudConfig, "services", "--cluster-name=demo")
		assert.Regexp(t, `(?m)^kube-public/lost .* create +Renumbered$`, output)
		assert.Regexp(t, `(?m)^    metadata.labels\[.*\]: fresh$`, output)
		output, code = inspect(t, r.Guest, r.cloudConfig, "check", "--cluster-name=demo")
		assert.Equal(t, 1, code)
		assert.Regexp(t, `(?m)^failed +Service kube-public/lost +a start would cost it the address`, output)
		assert.Equal(t, writes, r.platformWrites())
		await(t, r.Objects, fresh, func(s *v1.Service) bool { return s.ResourceVersion == fresh.ResourceVersion })

		// A start then makes the very object that was shown.
		r.start()
		r.awaitAddress(fresh)
		r.awaitGone(leaving)
		assert.True(t, slices.ContainsFunc(r.objects(), func(o client.Object) bool {
			return strings.HasSuffix(reports["fresh"].Object, "/"+o.GetName())
		}))
	})
}

func TestServicesShowsWhatAStartWouldDoOnAzure(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	r.worker("worker", armsim.Standalone)
	const classKey = `"loadBalancer": {"class": "` + ourClass + `"},`
	web, inner := r.expose("web", ofClass(ourClass)), r.expose("inner", asking(isInternal, "true"))
	reports, _ := dryRun(t, r.Guest, r.cloudConfig(classKey), "orchard")
	assert.Equal(t, "create", reports["web"].Action)
	assert.Contains(t, reports["web"].Changes[0].Object, "publicIPAddresses ")
	assert.Empty(t, r.arm.Writes())

	ccm := r.start(classKey)
	address := r.serves(web, stranger, 80, r.workers...)
	r.awaitAddress(inner)
	r.awaitEvent(inner, "EnsuredLoadBalancer", "")
	ccm.Stop()
	writes := len(r.arm.Writes())
	edit(t, r.Objects, web, onPort(81))
	reports, code := dryRun(t, r.Guest, r.cloudConfig(classKey), "orchard")
	assert.Zero(t, code, "%+v", reports)
	assert.Equal(t, "none", reports["inner"].Action)
	assert.Equal(t, "update", reports["web"].Action)
	assert.Equal(t, []string{address}, reports["web"].AddressesAfter)
	assert.Contains(t, reports["web"].Changes[0].Fields, core.FieldChange{
		Path: "properties.loadBalancingRules[" + prefixOf(web) + "-TCP-81].properties.frontendPort", To: "81",
	})

	// Under another cluster name, the load balancer is not found.
	output, code := inspect(t, r.Guest, r.cloudConfig(classKey), "check")
	assert.Equal(t, 1, code)
	assert.Contains(t, output, "cost it the address "+address+`; check that --cluster-name is "kubernetes"`)
	assert.Len(t, r.arm.Writes(), writes)
}
