apiVersion: v2
name: hyperccm
description: One cloud-controller-manager for KubeVirt, Harvester, Proxmox VE, Azure, libvirt and vSphere
type: application
# The binary and the image have this version too, so keep the two the same. Raise it for every
# build that you push: with IfNotPresent, a Node never pulls a tag again.
version: 0.3.0
appVersion: 0.3.0
