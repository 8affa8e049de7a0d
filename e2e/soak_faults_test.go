package e2e

import (
	"context"
	"encoding/json"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

var (
	vmList  = regexp.MustCompile(`(?i)/(virtualMachines|virtualmachineinstances|cluster/resources)$`)
	azureVM = regexp.MustCompile(`/Microsoft\.Compute/virtualMachines/[^/]+$`)
)

var everyFault = []string{"401", "403", "429", "500", "503", "hang", "cut", "stale read", "short list"}

// breakInTurn gives a platform the faults, in shuffled rounds, until ctx ends.
func breakInTurn(
	ctx context.Context, random *rand.Rand, driver string, platform estate.Platform, faults []string, tally *tally,
) {
	defer platform.Break(nil)
	var denied sync.Map
	for ctx.Err() == nil && len(faults) > 0 {
		deck := slices.Clone(faults)
		random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		for _, name := range deck {
			length := time.Duration(1+random.IntN(4)) * time.Second
			episode, end := context.WithCancel(ctx)
			fault := soakFault(episode, name)
			switch name {
			case "hang": // It outlasts the deadline of a read.
				length = 11 * time.Second
			case "short list": // It outlasts two reads on Azure.
				length, fault = 15*time.Second, shortLists(driver, random.Uint32(), &denied)
			}
			platform.Break(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				tally.add("call under " + name)
				fault(w, r, next)
			})
			Elapse(ctx, length) // The fault lasts this long, whatever hyperccm makes of it.
			end()
			platform.Break(nil)
			Elapse(ctx, time.Duration(random.IntN(4))*time.Second) // The platform is healthy for a while.
		}
	}
}

func soakFault(episode context.Context, name string) estate.Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch status, err := strconv.Atoi(name); {
		case err == nil:
			w.Header().Set("Retry-After", "1")
			kubevirtsim.Status(status)(w, r, next)
		case name == "stale read" && r.URL.Query().Has("watch"):
			kubevirtsim.StalledWatches(w, r, next)
		case name == "stale read": // The answer is seconds old when it arrives.
			answer := record(r, next)
			<-episode.Done()
			replay(w, answer, answer.Body.Bytes())
		case name == "hang":
			<-episode.Done()
			fallthrough
		default:
			panic(http.ErrAbortHandler)
		}
	}
}

// shortLists gives incomplete lists, in the way of each platform. Proxmox VE and Azure leave VMs out with a 200, and
// Azure may deny a VM that exists, though never twice running. A Kubernetes list can only break off.
func shortLists(driver string, salt uint32, denied *sync.Map) estate.Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if azureVM.MatchString(r.URL.Path) {
			if _, lastTime := denied.LoadAndDelete(r.URL.Path); !lastTime {
				denied.Store(r.URL.Path, true)
				armsim.Fail(http.StatusNotFound, "ResourceNotFound")(w, r, next)
				return
			}
		}
		if !vmList.MatchString(r.URL.Path) || r.URL.Query().Has("watch") {
			next.ServeHTTP(w, r)
			return
		}
		answer := record(r, next)
		body := answer.Body.Bytes()
		var list map[string]json.RawMessage
		var items []json.RawMessage
		key := map[string]string{"proxmox": "data", "azure": "value"}[driver]
		if json.Unmarshal(body, &list) != nil || json.Unmarshal(list[key], &items) != nil {
			replay(w, answer, body[:len(body)/2])
			return
		}
		list[key], _ = json.Marshal(slices.DeleteFunc(items, func(item json.RawMessage) bool {
			var vm struct{ ID, Type string }
			isVM := json.Unmarshal(item, &vm) == nil && vm.Type != "node" // No ACL of Proxmox VE hides a host.
			return isVM && (crc32.ChecksumIEEE([]byte(vm.ID))+salt)%3 == 0
		}))
		body, _ = json.Marshal(list)
		replay(w, answer, body)
	}
}

func record(r *http.Request, next http.Handler) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	r.Header.Del("Accept-Encoding")
	next.ServeHTTP(answer, r)
	return answer
}

func replay(w http.ResponseWriter, answer *httptest.ResponseRecorder, body []byte) {
	maps.Copy(w.Header(), answer.Header())
	w.Header().Del("Content-Length")
	w.WriteHeader(answer.Code)
	_, _ = w.Write(body)
}
