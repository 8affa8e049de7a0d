package armsim

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const get, put, remove = http.MethodGet, http.MethodPut, http.MethodDelete

func TestAnswersHaveDefaultsAndBackReferences(t *testing.T) {
	l := newLab(t, Options{})
	require.NoError(t, l.Join(vmID, poolID))
	l.must(lbID, l.edit(lbID, rule0+"future=1", probe+`loadBalancingRules=[{"id": "made up"}]`))
	got := l.call(get, strings.ToLower(lbID), "")
	pool := "properties.backendAddressPools.0."
	member := pool + "properties.loadBalancerBackendAddresses.0.properties."
	for path, want := range map[string]any{
		"id": lbID, "etag": got.header.Get("ETag"), pool + "etag": got.header.Get("ETag"),
		rule0 + "future": 1.0, rule0 + "protocol": "Tcp", rule0 + "idleTimeoutInMinutes": 4.0,
		rule0 + "backendAddressPools.0.id":               poolID,
		probe + "loadBalancingRules":                     []any{reference(lbID + "/loadBalancingRules/rule")},
		pool + "properties.backendIPConfigurations.0.id": nicID + "/ipConfigurations/ip0",
		member + "networkInterfaceIPConfiguration.id":    nicID + "/ipConfigurations/ip0",
	} {
		assert.Equal(t, want, at(got.body, path), path)
	}
	assert.Equal(t, lbID+"/frontendIPConfigurations/front", l.get(ipID, "properties.ipConfiguration.id"))
	assert.Equal(t, subnetID, at(l.call(get, subnetID, "").body, "id"))
	assert.Len(t, at(l.call(get, strings.TrimSuffix(ipID, "/ip"), "").body, "value"), 2)
	assert.Equal(t, []string{"ip"}, l.Names("rg", "publicIPAddresses"))

	l.must(lbID, balancer)
	assert.Nil(t, l.get(lbID, rule0+"future"))
}

func TestAddressesAreStableAndNeverReused(t *testing.T) {
	l := newLab(t, Options{})
	l.must(ipID, standard)
	assert.Equal(t, "203.0.113.101", l.get(ipID, "properties.ipAddress"))
	internal := `{"name": "front", "properties": {"subnet": {"id": "$SUBNET"}}}`
	l.must(lbID, l.edit(lbID, "properties.frontendIPConfigurations.0="+internal))
	l.must(lbID, l.edit(lbID, front+`name="earlier"`, "properties.frontendIPConfigurations.1="+internal))
	assert.Equal(t, "10.0.0.7", l.get(lbID, front+"properties.privateIPAddress"))
	assert.Equal(t, "10.0.0.6", l.get(lbID, "properties.frontendIPConfigurations.1.properties.privateIPAddress"))
	require.NoError(t, l.Remove(ipID))
	l.must(ipID, standard)
	assert.Equal(t, "203.0.113.102", l.get(ipID, "properties.ipAddress"))
}

func TestPreconditionsAndTheRecordOfWrites(t *testing.T) {
	l := newLab(t, Options{})
	var hooked []string
	l.AfterWrite(func(w Write) { hooked = append(hooked, fmt.Sprint(w.Status, l.Body(w.ID) != nil)) })
	stale := l.get(lbID, "etag").(string)
	require.NoError(t, l.Join(setID+"/virtualMachines/0", poolID))
	assert.Equal(t, "412 PreconditionFailed", l.call(put, strings.ToLower(lbID), balancer, "If-Match", stale).outcome())
	assert.Equal(t, "412 PreconditionFailed", l.call(put, lbID, balancer, "If-None-Match", "*").outcome())
	assert.Equal(t, "412 PreconditionFailed", l.call(put, ipID+"2", standard, "If-Match", stale).outcome())
	assert.Equal(t, "200", l.call(put, poolID, `{}`, "If-Match", l.get(lbID, "etag").(string)).outcome())
	assert.Equal(t, "201", l.call(put, ipID+"2", standard, "If-None-Match", "*").outcome())
	assert.Equal(t, "200", l.call(remove, ipID+"2", "").outcome())
	assert.Equal(t, "204", l.call(remove, ipID+"2", "").outcome())
	l.Intercept(Fail(http.StatusBadGateway, "Down"))
	assert.Equal(t, "502 Down", l.call(remove, lbID, "").outcome())

	assert.Equal(t, []string{"200 true", "201 true", "200 false", "204 false"}, hooked)
	require.Len(t, l.Writes(), 8)
	first := Write{Method: put, ID: lbID, IfMatch: stale, Existed: true, Status: 412, Code: "PreconditionFailed"}
	assert.Equal(t, first, l.Writes()[0])
	assert.Equal(t, "Intercepted", l.Writes()[7].Code)
}

func TestLongOperations(t *testing.T) {
	l, id := newLab(t, Options{OperationTime: 500 * time.Millisecond}), ipID+"2"
	await := func(started response) {
		status := func() any { return at(l.call(get, started.header.Get("Azure-AsyncOperation"), "").body, "status") }
		require.Equal(t, "InProgress", status())
		require.Eventually(t, func() bool { return status() == "Succeeded" }, 10*time.Second, 50*time.Millisecond)
	}
	created := l.call(put, id, standard)
	assert.Equal(t, "Updating", at(created.body, "properties.provisioningState"))
	assert.Nil(t, at(created.body, "properties.ipAddress"))
	busy := l.call(remove, id, "")
	assert.Equal(t, "429 "+anotherOperation, busy.outcome())
	assert.Empty(t, busy.header.Get("Retry-After"))
	await(created)
	assert.NotNil(t, l.get(id, "properties.ipAddress"))

	deleted := l.call(remove, id, "")
	assert.Equal(t, "202", deleted.outcome())
	assert.Equal(t, "202", l.call(get, deleted.header.Get("Location"), "").outcome())
	assert.Equal(t, "Deleting", l.get(id, "properties.provisioningState"))
	await(deleted)
	assert.Nil(t, l.Body(id))
}

func TestOnlyNewMembersFollowTheModel(t *testing.T) {
	l := newLab(t, Options{})
	flex := VM{Kind: Flex, Group: "RG", Set: "flex", Name: "a", NICs: instance("10.0.0.7").NICs}
	l.Seed(flex)
	require.NoError(t, l.Join(setID, poolID))
	require.NoError(t, l.Join(strings.TrimSuffix(setID, "set")+"flex", poolID))
	const withoutModel = `{"location": "westeurope", "properties": {"future": 1}}`
	assert.Equal(t, "200", l.call(put, setID, withoutModel, "If-Match", `"2"`).outcome())
	assert.Empty(t, l.Members(poolID))

	flex.Name, flex.NICs = "b", instance("10.0.0.8").NICs
	member, heir := l.Create(flex), l.Create(instance("10.0.0.6"))
	assert.Equal(t, []string{"10.0.0.6", "10.0.0.8"}, l.Members(poolID))
	nics := l.call(get, setID+"/networkInterfaces", "").body
	assert.Equal(t, poolID, at(nics, "value.1."+secondary+poolsField+".0.id"))
	l.Delete(member)
	l.must(heir, `{"location": "westeurope", "tags": {"a": "b"}}`)
	assert.Equal(t, []string{"10.0.0.6"}, l.Members(poolID))
	assert.Equal(t, "b", l.get(heir, "tags.a"))
	l.must(heir, l.edit(heir, "properties.networkProfileConfiguration."+profile+poolsField+"=null"))
	assert.Empty(t, l.Members(poolID))
	assert.Nil(t, l.get(heir, "properties.networkProfileConfiguration."+profile+poolsField))
}

func TestRights(t *testing.T) {
	l := newLab(t, Options{Zoneless: true})
	l.SetRole("*/READ", "Microsoft.Network/loadBalancers/*", "Microsoft.Network/networkInterfaces/write")
	assert.Equal(t, "200", l.call(get, subnetID, "").outcome())
	assert.Equal(t, "200", l.call(put, poolID, `{}`).outcome())
	assert.Equal(t, "403 AuthorizationFailed", l.call(remove, ipID, "").outcome())
	for id, body := range map[string]string{lbID: balancer, poolID: l.edit(poolID, address), nicID: l.edit(nicID)} {
		assert.Equal(t, "403 LinkedAuthorizationFailed", l.call(put, id, body).outcome(), id)
	}
	l.SetRole("*/write", "*/join/action")
	assert.Equal(t, "200", l.call(put, lbID, balancer).outcome())
	assert.Equal(t, "403 AuthorizationFailed", l.call(get, lbID, "").outcome())
	for _, scope := range []string{groupID("rg"), subnetID} {
		permissions := l.call(get, scope+"/providers/Microsoft.Authorization/permissions", "").body
		assert.Equal(t, []any{"*/write", "*/join/action"}, at(permissions, "value.0.actions"))
	}
	provider := l.call(get, "/subscriptions/"+Subscription+"/providers/Microsoft.Compute", "").body
	assert.Equal(t, []any{}, at(provider, "resourceTypes.0.zoneMappings.0.zones"))
	l.SetSecret("new")
	assert.Equal(t, "401 InvalidAuthenticationToken", l.call(get, lbID, "").outcome())
}

func TestPagesHoldEachOfManyInstancesOnce(t *testing.T) {
	l, seen := newLab(t, Options{}), map[any]bool{}
	require.NoError(t, l.Join(setID, poolID))
	for i := range 4999 {
		l.Seed(instance(fmt.Sprintf("10.1.%d.%d", i/250, i%250)))
	}
	for next := setID + "/virtualMachines"; next != ""; {
		body := l.call(get, next, "").body.(object)
		for _, item := range objects(body, "value") {
			require.False(t, seen[item["id"]])
			seen[item["id"]] = true
		}
		next = text(body, "nextLink")
	}
	assert.Len(t, seen, 5000)
	assert.Len(t, l.Members(poolID), 4999)
}
