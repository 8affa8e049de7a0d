package estate

import (
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

// AzureGroup is the resource group of the VMs.
const AzureGroup = "cluster"

// Azure is a subscription whose VMs are on dedicated hosts.
type Azure struct {
	*armsim.Cloud
	secret string
	ids    sync.Map
}

func newAzure(t harness.T, guest *harness.Guest, lag time.Duration) *Azure {
	a := &Azure{Cloud: armsim.Start(armsim.Options{PageSize: 250, Lag: lag}, AzureGroup), secret: armsim.Secret}
	t.Cleanup(a.Close)
	guest.Env = append(guest.Env, "SSL_CERT_FILE="+harness.WriteFile(t, "ca.pem", string(a.Authority())))
	return a
}

func (a *Azure) CloudConfig() string {
	return fmt.Sprintf("resourceManagerEndpoint: %s\ntenantId: %s\nsubscriptionId: %s\n"+
		"aadClientId: %s\naadClientSecret: %q\nresourceGroup: %s\n",
		a.URL(), armsim.Tenant, armsim.Subscription, armsim.ClientID, a.secret, AzureGroup)
}

func (a *Azure) Create(m Machine) string {
	vm := armsim.VM{
		Group: AzureGroup, Name: m.Name, VMID: m.UUID, ComputerName: m.Hostname, Zone: fmt.Sprint(m.Host%3 + 1),
		HostID: a.hostID(m.Host), Tags: tagMap(m.Tags), NICs: nics(m.IPs),
	}
	if m.InSet {
		vm.Kind, vm.Set = armsim.Uniform, fmt.Sprint("pool", m.Host)
	}
	id := a.Cloud.Create(vm)
	a.ids.Store(m.Name, id)
	return "azure://" + id
}

func nics(ips []string) []armsim.NIC {
	var nic armsim.NIC
	for _, ip := range ips {
		nic.IPs = append(nic.IPs, armsim.IP{Private: ip})
	}
	return []armsim.NIC{nic}
}

func (a *Azure) id(name string) string {
	id, _ := a.ids.Load(name)
	return id.(string)
}

func (a *Azure) hostID(host int) string {
	return fmt.Sprintf("/subscriptions/%s/resourceGroups/%s/providers/Microsoft.Compute/hostGroups/all/hosts/%s",
		armsim.Subscription, AzureGroup, a.HostName(host))
}

func (a *Azure) Stop(name string)   { a.SetPower(a.id(name), "deallocated") }
func (a *Azure) Start(name string)  { a.SetPower(a.id(name), "running") }
func (a *Azure) Delete(name string) { a.Cloud.Delete(a.id(name)) }

func (a *Azure) Migrate(name string, host int) {
	a.Edit(a.id(name), func(vm *armsim.VM) { vm.HostID = a.hostID(host) })
}

func (a *Azure) Rename(name, to string) {
	a.Edit(a.id(name), func(vm *armsim.VM) { vm.ComputerName = to })
}

func (a *Azure) SetTags(name string, tags ...string) {
	a.Edit(a.id(name), func(vm *armsim.VM) { vm.Tags = tagMap(tags) })
}

func (a *Azure) SetIPs(name string, ips ...string) {
	a.Edit(a.id(name), func(vm *armsim.VM) { vm.NICs = nics(ips) })
}

func (a *Azure) Revoke() {
	a.secret = rand.Text()
	a.SetSecret(a.secret)
}

func (a *Azure) HostName(host int) string { return fmt.Sprint("host-", host+1) }
func (a *Azure) Break(fault Fault)        { a.Intercept(fault) }
func (a *Azure) Calls() int               { return a.Requests("") }
