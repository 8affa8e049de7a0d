package armsim

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const asyncOperation = "Azure-AsyncOperation"

func TestAFailedOperationLeavesItsValueInAFailedResource(t *testing.T) {
	l := newLab(t, Options{OperationTime: time.Minute})
	l.FailNext("publicIPAddresses/ip", "DnsRecordInUse")
	started := l.call(put, ipID, l.edit(ipID, `tags.colour="red"`))
	require.Equal(t, "200", started.outcome())
	l.Advance(time.Hour)

	ended := l.call(get, started.header.Get(asyncOperation), "").body
	assert.Equal(t, "Failed", at(ended, "status"))
	assert.Equal(t, "DnsRecordInUse", at(ended, "error.code"))
	assert.Equal(t, "red", l.get(ipID, "tags.colour"))
	assert.Equal(t, "Failed", l.get(ipID, "properties.provisioningState"))

	require.Equal(t, "200", l.call(put, ipID, standard).outcome())
	l.Advance(time.Minute)
	assert.Equal(t, "Succeeded", at(l.call(get, ipID, "").body, "properties.provisioningState"))
}

func TestOnlyTheDetailsSayThatAnOperationWasSuperseded(t *testing.T) {
	l := newLab(t, Options{})
	l.CancelNext("loadBalancers/lb")
	ended := l.call(get, l.call(put, lbID, balancer).header.Get(asyncOperation), "").body
	assert.Equal(t, "Canceled", at(ended, "error.code"))
	assert.Equal(t, "CanceledAndSupersededDueToAnotherOperation", at(ended, "error.details.0.code"))
}

// admitted counts the calls that are answered before the first 429.
func admitted(call func() response) (count int) {
	for count < 1000 && call().outcome() != "429 OperationNotAllowed" {
		count++
	}
	return count
}

// The quotas refill as the test runs, so a slow machine may be admitted more calls.
func TestComputeHasQuotasForEachResource(t *testing.T) {
	const instanceID = "/virtualMachines/0"
	t.Run("updates", func(t *testing.T) {
		l := newLab(t, Options{})
		update := func(id string) func() response { return func() response { return l.call(put, id, l.edit(id)) } }
		assert.InDelta(t, 12+1, admitted(update(setID+instanceID)), 1)
		assert.Equal(t, "200", update(setID)().outcome())
		l.Advance(time.Minute)
		assert.InDelta(t, 4+1, admitted(update(setID+instanceID)), 1)
	})
	t.Run("polls", func(t *testing.T) {
		l := newLab(t, Options{OperationTime: time.Hour})
		operation := l.call(put, setID+instanceID, l.edit(setID+instanceID)).header.Get(asyncOperation)
		poll := func() response { return l.call(get, operation, "") }
		assert.InDelta(t, 45+4, admitted(poll), 4)
		l.Advance(time.Minute)
		assert.InDelta(t, 15+4, admitted(poll), 4)
	})
}

func TestTooManyChildrenAreRefused(t *testing.T) {
	l := newLab(t, Options{})
	for _, c := range []struct {
		kind, list, code string
		most             int
		child            func(i int) string
	}{
		{"routeTables", "routes", "RouteCountLimitReached", 400, func(i int) string {
			network := fmt.Sprintf("10.%d.%d.0", i/256, i%256)
			return strings.NewReplacer(`"a"`, fmt.Sprintf(`"r%d"`, i), "10.1.0.0", network).Replace(podRoute)
		}},
		{"networkSecurityGroups", "securityRules", "SecurityRuleCountLimitReached", 1000, func(i int) string {
			return strings.NewReplacer(`"a"`, fmt.Sprintf(`"r%d"`, i), "500", fmt.Sprint(500+i)).Replace(allowRule)
		}},
	} {
		var children []string
		write := func(count int) string {
			for len(children) < count {
				children = append(children, c.child(len(children)))
			}
			list := strings.Join(children, ",")
			body := fmt.Sprintf(`{"location": "westeurope", "properties": {%q: [%s]}}`, c.list, list)
			return l.call(put, NetworkID("RG", c.kind, "many"), body).outcome()
		}
		assert.Equal(t, "201", write(c.most))
		assert.Equal(t, "400 "+c.code, write(c.most+1))
	}
}

func TestAnAPIVersionThatTheCloudLacksIsRefused(t *testing.T) {
	for _, c := range []struct {
		stack         bool
		version, want string
	}{
		{false, "2025-03-01", "200"},
		{false, "2099-01-01", "400 NoRegisteredProviderFound"},
		{true, "2018-11-01", "200"},
		{true, "2025-03-01", "400 NoRegisteredProviderFound"},
	} {
		l := newLab(t, Options{Stack: c.stack})
		assert.Equal(t, c.want, l.call(get, l.URL()+lbID+"?api-version="+c.version, "").outcome(), c)
	}
}
