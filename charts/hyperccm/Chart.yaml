apiVersion: v2
name: hyperccm
description: One cloud-controller-manager for KubeVirt, Harvester, Proxmox VE, Azure and libvirt
type: application
# The version of the binary and of the image too.
version: 0.1.0
