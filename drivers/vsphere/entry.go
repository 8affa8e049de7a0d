package vsphere

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// entry is one vCenter of the cloud-config. Under `global`, its keys are the defaults of every entry.
type entry struct {
	Server      string   `yaml:"server" doc:"The vCenter's host name or IP address. An entry's default is its own name."`
	Port        int      `yaml:"port" doc:"Its HTTPS port. If absent, 443."`
	Datacenters []string `yaml:"datacenters" doc:"Names, paths or references such as Datacenter:datacenter-3, split at commas. If absent, all."`
	IPFamily    []string `yaml:"ipFamily" doc:"ipv4, ipv6 or both, in the order in which Nodes get them. If absent, ipv4."`

	User            string `yaml:"user" live:"yes" doc:"A login, such as hyperccm@vsphere.local. An entry's own is tried before its Secret."`
	Password        string `yaml:"password" live:"yes" secret:"always" doc:"The password of user."`
	SecretName      string `yaml:"secretName" live:"yes" doc:"A Secret with the keys <server>.username and <server>.password. It is read at each login."`
	SecretNamespace string `yaml:"secretNamespace" live:"yes" doc:"The namespace of that Secret."`

	Insecure   bool   `yaml:"insecureFlag" live:"yes" doc:"Do not verify the certificate. Under global, it holds for every vCenter."`
	CAFile     string `yaml:"caFile" live:"yes" secret:"path" doc:"A PEM file with the certificate authority to trust. If absent, the system's roots."`
	Thumbprint string `yaml:"thumbprint" live:"yes" doc:"The SHA-256 or SHA-1 thumbprint of a certificate to trust, whoever has signed it."`

	// The core repeats a call that has failed.
	Tries cloudconfig.Ignored `yaml:"soapRoundtripCount"`

	name string
	// section is where the entry stands in the file.
	section string
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)

// entries returns each vCenter with the defaults filled in.
func (s *settings) entries(file *config.File) []entry {
	var entries []entry
	add := func(section string, byName map[string]*entry) {
		for _, name := range slices.Sorted(maps.Keys(byName)) {
			e := s.withDefaults(*cmp.Or(byName[name], &entry{}), name, cloudconfig.Entry(section, name))
			if i := slices.IndexFunc(entries, e.overlaps); i >= 0 {
				file.Errorf(e.section, "line %d has this name or these datacenters too; keep one",
					file.Line(entries[i].section))
			}
			entries = append(entries, e)
		}
	}
	if count := len(s.VCenters) + len(s.VirtualCenters); count > maxVCenters {
		file.Errorf("vcenter", "there are %d, and the limit is %d; split them between backends", count, maxVCenters)
		return nil
	}
	add("vcenter", s.VCenters)
	add("virtualCenter", s.VirtualCenters)
	if own := s.Global.Defaults; own.Server != "" {
		login := entry{Server: own.Server, User: own.User, Password: own.Password}
		if e := s.withDefaults(login, own.Server, "global"); !slices.ContainsFunc(entries, e.overlaps) {
			entries = append(entries, e)
		}
	}
	if len(entries) == 0 {
		file.Errorf("vcenter", "name at least one vCenter, with its server and its credentials")
	}
	for _, e := range entries {
		e.check(file)
	}
	return entries
}

func (s *settings) withDefaults(e entry, name, section string) entry {
	global := s.Global.Defaults
	e.name, e.section = name, section
	e.Server = cmp.Or(e.Server, name)
	e.Port = cmp.Or(e.Port, global.Port, 443)
	e.Datacenters = firstList(e.Datacenters, global.Datacenters)
	e.IPFamily = firstList(e.IPFamily, global.IPFamily, []string{string(ipv4)})
	e.Insecure = e.Insecure || global.Insecure
	e.CAFile = cmp.Or(e.CAFile, global.CAFile)
	e.Thumbprint = cmp.Or(e.Thumbprint, global.Thumbprint)
	if e.SecretName == "" && global.SecretName == "" {
		e.User, e.Password = cmp.Or(e.User, global.User), cmp.Or(e.Password, global.Password)
	}
	return e
}

// firstList returns the items of the first list that has any. Each may hold several, with commas between.
func firstList(lists ...[]string) (items []string) {
	for _, list := range lists {
		for item := range strings.SplitSeq(strings.Join(list, ","), ",") {
			if item = strings.TrimSpace(item); item != "" {
				items = append(items, item)
			}
		}
		if len(items) > 0 {
			break
		}
	}
	return items
}

// overlaps reports whether two entries would share a name, or show a VM twice.
func (e entry) overlaps(other entry) bool {
	isShared := func(datacenter string) bool { return slices.Contains(other.Datacenters, datacenter) }
	sharesOne := len(e.Datacenters) == 0 || len(other.Datacenters) == 0 || slices.ContainsFunc(e.Datacenters, isShared)
	return e.name == other.name || e.address() == other.address() && sharesOne
}

func (e entry) address() string {
	return net.JoinHostPort(strings.ToLower(e.Server), strconv.Itoa(e.Port))
}

// keyOf returns where the entry has a key's value from.
func (e entry) keyOf(file *config.File, key string) string {
	if !file.Has(e.section+"."+key) && file.Has("global."+key) {
		return "global." + key
	}
	return e.section + "." + key
}

func (e entry) check(file *config.File) {
	if _, err := netip.ParseAddr(e.Server); err != nil && !hostName.MatchString(e.Server) {
		file.Errorf(e.section+".server", "write the vCenter's host name or IP address alone, "+
			"such as vcenter.example.com; its port goes under `port`")
	}
	if e.Port < 1 || e.Port > 65535 {
		file.Errorf(e.keyOf(file, "port"), "write a port from 1 to 65535")
	}
	for _, datacenter := range firstList(e.Datacenters, []string{"*"}) {
		file.Claim(e.section, "vsphere "+e.address()+" "+datacenter)
	}
}

func (e entry) families(file *config.File) (families []family) {
	for _, name := range e.IPFamily {
		f := family(strings.ToLower(name))
		if f != ipv4 && f != ipv6 {
			file.Errorf(e.keyOf(file, "ipFamily"), "write ipv4, ipv6 or both")
		} else if !slices.Contains(families, f) {
			families = append(families, f)
		}
	}
	return families
}
