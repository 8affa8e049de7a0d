package peers

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

var updateDocs = flag.Bool("update", false, "write the table of differences into the docs")

// difference is one way in which hyperccm is meant to differ from cloud-provider-azure.
type difference struct {
	what, peer, ours, why string
	// shows matches the lines by which the comparison shows it. It is empty if the table has no such case.
	shows string
}

const (
	trust   = "A Service's author is trusted with that Service alone."
	closing = "A request to close always wins."
	proof   = "A Node is harmed only on proof."
)

// differences is the source of the table in docs/azure.md. The comparison fails on any other.
var differences = []difference{
	{
		what: "Node initialisation", peer: "By cloud-node-manager, and by name",
		ours: "By the one process, and by UUID", why: "A Node may have any name.",
	},
	{
		what: "The labels `sub-fault-domain` and `interconnect-group`", peer: "Set", ours: "Not set",
		why: "Only the guest knows them.",
	},
	{
		what: "A load balancer's public IP as ExternalIP", peer: "For a VM that has none", ours: "No",
		why: "It does not lead to that VM.",
	},
	{what: "A stopped standalone VM", peer: "Never tainted", ours: "Tainted", why: "It is as off as any other."},
	{
		what: "A VM that is hibernated, `deallocating` or `Deleting`", peer: "Counts as shut down, or gone",
		ours: "Its Node is left alone", why: proof,
	},
	{what: "A misspelt `cloud`", peer: "The public cloud", ours: "An error", why: "The login would go elsewhere."},
	{what: "`--node-cidr-mask-size`", peer: "Ignored", ours: "Honoured with one IP family", why: "It was asked for."},
	{
		what: "`--node-filter-requirements`", peer: "Selects the Nodes to serve", ours: "Refused",
		why: "`nodes.unmanaged` does that for every driver.",
	},
	{
		what: "The tag `hyperccm-cluster-uid-*`", peer: "None, and `systemTags` removes it",
		ours: "Added", why: "It shows [whose an object is](load-balancers.md#whose-objects-they-are).",
		shows: `/tags/hyperccm-cluster-uid-orchard: peer ""`,
	},
	{
		what: "The tag `hyperccm-node` on a NIC", peer: "None", ours: "Added when the NIC joins a pool",
		why: "It shows after a restart that the NIC was a Node's.",
	},
	{
		what: "An address, resource group, subscription or subnet that is not the cluster's",
		peer: "Any Service may name it", ours: "[Needs a key](load-balancers.md#what-a-service-may-reach)", why: trust,
	},
	{
		what: "A Private Link service of another owner, or one that would publish another's ports",
		peer: "Deleted with its frontend; made", ours: "A Warning", why: trust,
	},
	{
		what: "`azure-pls-create` is removed", peer: "The Private Link service stays",
		ours: "It is deleted, if hyperccm has served it", why: closing,
	},
	{
		what: "`azure-load-balancer-internal: \"True\"`", peer: "A public address",
		ours: "A Warning, and the public rules go", why: closing,
	},
	{
		what: "A changed `azure-pip-prefix-id` or `azure-pip-ip-tags`", peer: "A new address",
		ours: "A Warning, and no change", why: "An address that is given up is lost.",
	},
	{
		what: "A preconfigured pool that does not exist", peer: "Made and filled", ours: "Made, with a Warning",
		why: "The key says that someone else fills it.",
	},
	{
		what: "Security rules of an internal IPv6 Service", peer: "For its address", ours: "For the node ports",
		why: "Its traffic arrives there.", shows: `/securityRules/<internal-ipv6-ranges>/(destination|priority)`,
	},
	{
		what: "Unknown addresses in `k8s-azure-lb*` security rules", peer: "Removed", ours: "Kept",
		why: "Clusters may share a security group.",
	},
}

func (d difference) isShownBy(line string) bool {
	return d.shows != "" && regexp.MustCompile(d.shows).MatchString(line)
}

func TestDocsListTheDifferences(t *testing.T) {
	const head = "| | cloud-provider-azure | hyperccm | Why |\n|---|---|---|---|\n"
	table := head
	for _, d := range differences {
		table += fmt.Sprintf("| %s | %s | %s | %s |\n", d.what, d.peer, d.ours, d.why)
	}
	path := filepath.Join(Root(), "docs", "azure.md")
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	before, rest, found := strings.Cut(string(page), head)
	require.True(t, found)
	if *updateDocs {
		require.NoError(t, os.WriteFile(path, []byte(before+table), 0o644))
		return
	}
	assert.Equal(t, table, head+rest, "run `make docs`")
}

func TestTheTableHasEachAnnotationThatTheDriverReads(t *testing.T) {
	var inTable []string
	for name, service := range services {
		for key := range service.object(name).Annotations {
			inTable = append(inTable, strings.TrimPrefix(key, beta))
		}
	}
	sources, err := filepath.Glob(filepath.Join(Root(), "drivers", "azure", "internal", "plan", "*.go"))
	require.NoError(t, err)
	var read int
	for _, source := range slices.DeleteFunc(sources, func(s string) bool { return strings.HasSuffix(s, "_test.go") }) {
		text, err := os.ReadFile(source)
		require.NoError(t, err)
		for _, match := range regexp.MustCompile(`"(azure-[a-z-]+[a-z])"`).FindAllStringSubmatch(string(text), -1) {
			assert.Contains(t, inTable, match[1])
			read++
		}
	}
	assert.Positive(t, read)
}
