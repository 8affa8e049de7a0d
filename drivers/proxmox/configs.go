package proxmox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
)

// dueConfigs returns, for each host, the VMs whose config is to be read. The stopped ones come last.
func (r *region) dueConfigs() map[string][]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	byHost, stopped := map[string][]string{}, map[string][]string{}
	for _, vmid := range slices.Sorted(maps.Keys(r.machines)) {
		m := r.machines[vmid]
		host := string(m.row.Node)
		downAt, wasDown := r.hostsDown[host]
		if !m.stale || m.row.Template.isTrue() || time.Since(m.failedAt) < failedFor {
			continue
		}
		away := !r.hosts[host].isMember()
		m.unreadable = away || wasDown || !m.failedAt.IsZero()
		switch {
		case away || time.Since(downAt) < failedFor:
		case m.row.Status == "stopped":
			stopped[host] = append(stopped[host], vmid)
		default:
			byHost[host] = append(byHost[host], vmid)
		}
	}
	for host, vmids := range stopped {
		byHost[host] = append(byHost[host], vmids...)
	}
	return byHost
}

// readConfigs reads on all hosts at once, and starts no read after the deadline.
func (r *region) readConfigs(ctx context.Context, byHost map[string][]string, deadline time.Time) {
	var group sync.WaitGroup
	for _, vmids := range byHost {
		queue := make(chan string, len(vmids))
		for _, vmid := range vmids {
			queue <- vmid
		}
		close(queue)
		for range callsPerHost {
			group.Go(func() {
				for vmid := range queue {
					if ctx.Err() == nil && time.Now().Before(deadline) {
						_ = r.ensureConfig(ctx, vmid, time.Time{}) // It notes its own failure.
					}
				}
			})
		}
	}
	group.Wait()
}

// ensureConfig reads a listed VM's config if the one that we have is stale, or was read before since.
func (r *region) ensureConfig(ctx context.Context, vmid string, since time.Time) error {
	m, listed := r.snapshot(vmid)
	if !listed {
		return nil
	}
	m.reading.Lock()
	defer m.reading.Unlock()
	m, listed = r.snapshot(vmid)
	if !listed || !m.stale && !m.configAt.Before(since) {
		return nil
	}
	host := string(m.row.Node)
	if err := r.host(host).absence(host); err != nil {
		return err
	}
	_, err := r.readConfig(ctx, host, vmid)
	return err
}

// readConfig reads a VM's config, and keeps it for later lists.
func (r *region) readConfig(ctx context.Context, host, vmid string) (vmConfig, error) {
	began := time.Now()
	config, err := r.api.config(ctx, host, vmid)

	r.mu.Lock()
	defer r.mu.Unlock()
	switch m := r.machines[vmid]; {
	case m == nil || ctx.Err() != nil:
	case err == nil:
		m.setConfig(config, began)
	case hostFailed(err):
		if _, before := r.hostsDown[host]; !before {
			klog.FromContext(ctx).Error(err, "Cannot read the VMs of a host", "region", r.name, "host", host)
		}
		r.hostsDown[host], m.unreadable = time.Now(), true
	default:
		m.stale = true
		m.unreadable = true
		m.failedAt = time.Now()
	}
	if err == nil {
		delete(r.hostsDown, host)
		delete(r.missingSince, host)
	}
	return config, err
}

func (r *region) complete(ctx context.Context, vm core.VM, since time.Time) (core.VM, error) {
	if err := r.ensureConfig(ctx, vm.Ref.ID, since); err != nil {
		return core.VM{}, err
	}
	m, listed := r.snapshot(vm.Ref.ID)
	if !listed || m.isTemplate() {
		return core.VM{}, errors.New("it has just gone from the list")
	}
	return r.describe(&m, r.host(string(m.row.Node))), nil
}
