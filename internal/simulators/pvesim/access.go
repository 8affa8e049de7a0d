package pvesim

import (
	"crypto/rand"
	"maps"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

const ticketLife = 2 * time.Hour

// Account is a user ("name@realm") or an API token ("name@realm!token").
type Account struct {
	ID string
	// Secret is the password, or the token's secret.
	Secret string
	// ACL holds the privileges on each path, which propagate downwards. The
	// deepest entry wins, so an empty one is NoAccess.
	ACL map[string][]string
	// SecondFactor makes a login ask for one.
	SecondFactor bool
}

type ticket struct {
	user, csrf string
	issued     time.Time
}

// SetAccount adds or replaces an account.
func (c *Cluster) SetAccount(account Account) {
	account.ACL = maps.Clone(account.ACL)
	c.locked(func() { c.accounts[account.ID] = &account })
}

// ExpireTickets makes every ticket too old.
func (c *Cluster) ExpireTickets() { c.locked(func() { clear(c.tickets) }) }

func vmPath(vmid int) string { return "/vms/" + strconv.Itoa(vmid) }

func (c *Cluster) authenticate(r *http.Request) (*Account, *failure) {
	header := r.Header.Get("Authorization")
	if token, ok := strings.CutPrefix(header, "PVEAPIToken="); ok {
		id, secret, _ := strings.Cut(token, "=")
		if account := c.accounts[id]; account != nil && account.Secret == secret && strings.Contains(id, "!") {
			return account, nil
		}
	} else if cookie, ok := strings.CutPrefix(header, "PVEAuthCookie="); !ok {
		return nil, &failure{status: http.StatusUnauthorized, reason: "No ticket", stall: true, noBody: true}
	} else if t, ok := c.tickets[cookie]; ok && time.Since(t.issued) < ticketLife {
		if r.Method != http.MethodGet && r.Header.Get("CSRFPreventionToken") != t.csrf {
			return nil, &failure{status: http.StatusUnauthorized, reason: "Permission denied - invalid csrf token"}
		}
		return c.accounts[t.user], nil
	}
	return nil, &failure{status: http.StatusUnauthorized, reason: "Authentication failed!", stall: true, noBody: true}
}

func (c *Cluster) login(r request) (any, *failure) {
	account := c.accounts[r.PostFormValue("username")]
	if account == nil || account.Secret != r.PostFormValue("password") || strings.Contains(account.ID, "!") {
		return nil, &failure{status: http.StatusUnauthorized, reason: "authentication failure", stall: true}
	}
	value, csrf := "PVE:"+account.ID+":"+rand.Text(), rand.Text()
	answer := object{"username": account.ID, "ticket": value, "CSRFPreventionToken": csrf}
	if account.SecondFactor {
		answer["NeedTFA"] = 1
	} else {
		c.tickets[value] = ticket{user: account.ID, csrf: csrf, issued: time.Now()}
	}
	return answer, nil
}

func (a *Account) privilegesOn(where string) (privileges []string, found bool) {
	for ; ; where = path.Dir(where) {
		privileges, found = a.ACL[where]
		if found || where == "/" {
			return privileges, found
		}
	}
}

// may checks a privilege on a path. A guest also has those of its pool.
func (c *Cluster) may(a *Account, where, privilege string) bool {
	privileges, found := a.privilegesOn(where)
	if found && len(privileges) == 0 {
		return false
	}
	vmid, _ := strconv.Atoi(strings.TrimPrefix(where, "/vms/")) // Any other path gives 0, which no guest has.
	if c.vms[vmid] != nil && c.vms[vmid].Pool != "" {
		privileges = slices.Concat(privileges, a.ACL["/pool/"+c.vms[vmid].Pool])
	}
	return slices.Contains(privileges, privilege)
}

func (c *Cluster) permissions(r request) (any, *failure) {
	paths := map[string]object{}
	if where := r.FormValue("path"); where != "" {
		paths[where] = object{}
		for _, privileges := range r.account.ACL {
			for _, privilege := range privileges {
				if c.may(r.account, where, privilege) {
					paths[where][privilege] = 1
				}
			}
		}
		return paths, nil
	}
	for where, privileges := range r.account.ACL {
		paths[where] = object{}
		for _, privilege := range privileges {
			paths[where][privilege] = 1
		}
	}
	return paths, nil
}
