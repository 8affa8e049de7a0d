package main

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/workqueue"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

// scenario is a platform that is slow, shared with strangers, or partly down. The CCM has its default settings.
type scenario struct {
	name string
	run  func(trial)
}

var scenarios = []scenario{
	{"not-ready", notReady}, {"azure-join", azureJoin},
	{"first-node", firstNode}, {"stopped-strangers", stoppedStrangers},
	{"dead-host", deadHost}, {"dead-nodes", deadNodes}, {"unmatched", unmatched}, {"foreign-guests", foreignGuests},
	{"services", manyServices}, {"quota", refusedServices},
	{"no-ip-mode", noIPMode}, {"azure-not-ready", azureNotReady},
	{"mass-death", massDeath}, {"shared-uuid", sharedUUID}, {"many-hosts", manyHosts},
	{"failover", failover}, {"long-not-ready", longNotReady},
}

func scenarioNames() (names []string) {
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

func (s settings) runScenarios(named string) {
	names := strings.Split(named, ",")
	if named == "all" {
		names = scenarioNames()
	}
	for _, name := range names {
		if !slices.Contains(scenarioNames(), name) {
			refuse("-scenarios has %q; choose all, or from %v", name, scenarioNames())
		}
	}
	if len(s.sizes) != 2 || s.sizes[0] < libvirtHosts || s.sizes[0] >= s.sizes[1] {
		refuse("-nodes has %v; scenarios take a smaller size of at least %d and a larger one, such as %s",
			s.sizes, libvirtHosts, growthSizes)
	}
	fmt.Print("| Scenario | Measure | At most | Measured | Verdict |\n|---|---|--:|--:|---|\n")
	passed := true
	for _, scenario := range scenarios {
		if slices.Contains(names, scenario.name) {
			run := func(stage *harness.Stage) { scenario.run(trial{s, stage, scenario.name}) }
			passed = harness.Perform(run) && passed
		}
	}
	if !passed {
		os.Exit(1)
	}
}

// trial is one run of a scenario.
type trial struct {
	settings
	*harness.Stage
	name string
}

func (t trial) report(measure string, limit, value float64) {
	verdict := "met"
	if value > limit {
		verdict = "**missed**"
	}
	fmt.Printf("| `%s` | %s | %g | %g | %s |\n", t.name, measure, limit, math.Ceil(10*value)/10, verdict)
}

// lab is a new guest cluster on a new platform.
type lab struct {
	trial
	driver   string
	guest    *harness.Guest
	infra    *harness.Cluster
	platform estate.VMs
	nodes    *nodeWatch
}

// listLag is how far the lists of Proxmox VE are really behind.
const listLag = 12 * time.Second

// in runs a part of a scenario in a lab that ends with it.
func (t trial) in(driver string, lag time.Duration, run func(*lab)) {
	require.True(t, harness.Perform(func(stage *harness.Stage) {
		t.Stage = stage
		l := &lab{trial: t, driver: driver, guest: harness.NewLastGuest(stage, stage.StartCluster())}
		if estate.IsKubernetes(driver) {
			l.infra = stage.StartCluster(kubevirtsim.CRDs()...)
		}
		if driver == "libvirt" {
			l.platform = estate.NewLibvirtHosts(stage, libvirtHosts)
		} else {
			l.platform = estate.New(stage, driver, l.guest, l.infra, lag)
		}
		l.nodes = watchNodes(stage, l.guest)
		l.nodes.deletable.Store(true)
		run(l)
	}))
}

func (l *lab) each(count int, do func(i int)) {
	workqueue.ParallelizeUntil(l.Context(), workers, count, do)
}

// addStrangers makes running VMs that are no Node's, and whose guests have agents.
func (l *lab) addStrangers(count int) {
	l.each(count, func(i int) {
		m := machineOf(strangers + i)
		m.GuestHostname = m.Name
		l.platform.Create(m)
	})
}

// strangers is the number of the first machine that is no Node's.
const strangers = 10_000

// join makes a VM, and a Node that an earlier run of hyperccm has served.
func (l *lab) join(m estate.Machine, ready bool) {
	providerID := l.platform.Create(m)
	kubelet := harness.Kubelet{
		Name: m.Name, UUID: m.UUID, ProviderID: providerID, NodeIP: m.IPs[0], Initialised: true, NotReady: !ready,
	}
	if l.driver == "proxmox" {
		record, err := json.Marshal(map[string]string{
			"backend": l.driver,
			"scope":   "lab",
			"id":      providerID[strings.LastIndex(providerID, "/")+1:],
			"name":    m.Name,
			"uuid":    m.UUID,
			"rule":    "uuid",
		})
		require.NoError(l, err)
		kubelet.Annotations = map[string]string{harness.RecordAnnotation: string(record)}
	}
	l.guest.Register(kubelet)
}

// start runs the CCM with further lines of cloud-config.
func (l *lab) start(more string) *harness.Process {
	ccm := l.guest.Run(l.binary, append([]string{
		"--cloud-provider=" + l.driver,
		"--cloud-config=" + harness.WriteFile(l, "cloud-config", l.platform.CloudConfig()+more),
		"--kubeconfig=" + allRights(l.guest),
	}, l.args...)...)
	l.Cleanup(ccm.Kill)
	return ccm
}

// slowDown adds a delay to each call whose path holds the text.
func (l *lab) slowDown(path string, delay time.Duration) {
	l.platform.Break(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, path) {
			l.Elapse(delay)
		}
		next.ServeHTTP(w, r)
	})
}

// secondsUntil times the Nodes until all pass a check or, with nil, are gone. It gives up after neverFollowed.
func (l *lab) secondsUntil(check harness.Check, names ...string) float64 {
	start := time.Now()
	l.reach(neverFollowed, check, names...)
	return time.Since(start).Seconds()
}

// reach reports whether, in time, all the Nodes pass a check or, with nil, are gone.
func (l *lab) reach(most time.Duration, check harness.Check, names ...string) bool {
	return l.nodes.await(most, func() bool {
		return !slices.ContainsFunc(names, func(name string) bool {
			node, exists := l.nodes.seen[name]
			return exists != (check != nil) || exists && check(node) != ""
		})
	})
}

func namesOf(from, to int) (names []string) {
	for i := from; i < to; i++ {
		names = append(names, machineOf(i).Name)
	}
	return names
}
