package armsim

import (
	"encoding/json"
	"net/http"
	"slices"
)

// NetworkID is the ID of a network resource, whose kind is such as "loadBalancers".
func NetworkID(group, kind, name string) string {
	return groupID(group) + "/providers/Microsoft.Network/" + kind + "/" + name
}

// asAnotherOwner does a write at once, as if it had waited for the operation in progress.
func (c *Cloud) asAnotherOwner(id string, write func(target) *failure) error {
	var failed *failure
	c.locked(func() {
		var t target
		t, failed = c.locate(id)
		if failed == nil {
			c.finish(c.busy[t.lock()])
			failed = write(t)
		}
	})
	return failed.asError()
}

// Put is another owner's PUT. It is checked like any other, but needs no permissions and is not in Writes.
func (c *Cloud) Put(id, body string) error {
	parsed, failed := parse([]byte(body))
	if failed != nil {
		return failed.asError()
	}
	return c.asAnotherOwner(id, func(t target) *failure { return c.put(t, parsed) })
}

// Remove is another owner's DELETE.
func (c *Cloud) Remove(id string) error {
	return c.asAnotherOwner(id, func(t target) *failure {
		failed := c.checkDelete(t)
		if stored := c.findNetwork(id); failed == nil && stored != nil {
			c.drop(stored)
		}
		return failed
	})
}

// Join has another owner put the primary IP configuration of a VM, an instance or a scale set's model in a pool.
func (c *Cloud) Join(id, poolID string) error {
	return c.asAnotherOwner(id, func(t target) *failure {
		if v := c.findVM(id); v != nil && v.Kind != Uniform && len(v.NICs) > 0 {
			t, _ = c.locate(v.nicID(primaryNIC(v.NICs)))
		}
		body := c.lookUp(t)
		nic := body
		if t.kind != "networkinterfaces" {
			nic = primaryOf(append(modelNICs(body), instanceNICs(body)...))
		}
		configuration := primaryOf(children(nic, "ipConfigurations"))
		if configuration == nil {
			return &failure{http.StatusNotFound, "NotFound", id + " is absent or has no IP configuration."}
		}
		if pools := poolsOf(configuration); !hasFold(pools, poolID) {
			propertiesOf(configuration)[poolsField] = references(append(pools, poolID))
		}
		return c.put(t, body)
	})
}

// Body returns what a GET would give, or nil if the resource is absent.
func (c *Cloud) Body(id string) (content []byte) {
	c.locked(func() {
		if t, failed := c.locate(id); failed == nil {
			if body := c.lookUp(t); body != nil {
				content, _ = json.Marshal(body)
			}
		}
	})
	return content
}

// Names returns the sorted names of a group's network resources of a kind, without the VMs' own.
func (c *Cloud) Names(group, kind string) (names []string) {
	c.locked(func() {
		for _, stored := range c.stored(group, kind) {
			names = append(names, text(stored.body, "name"))
		}
	})
	return names
}

// Members returns the private IPs that a pool of either kind sends traffic to, sorted as text.
func (c *Cloud) Members(poolID string) (ips []string) {
	c.locked(func() {
		_, pool := c.findPool(poolID)
		for _, member := range c.members(pool) {
			ips = append(ips, member.Private)
		}
	})
	slices.Sort(ips)
	return ips
}
