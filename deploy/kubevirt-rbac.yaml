# What hyperccm needs in the KubeVirt cluster. Replace VM_NAMESPACE with the
# namespace of the VMs, and put this account's token in the cloud-config.
apiVersion: v1
kind: ServiceAccount
metadata: { name: hyperccm, namespace: VM_NAMESPACE }
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: hyperccm-token
  namespace: VM_NAMESPACE
  annotations: { kubernetes.io/service-account.name: hyperccm }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: hyperccm, namespace: VM_NAMESPACE }
rules:
  - { apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [get, list, watch] }
  # Optional: matching by the guest agent's hostname.
  - { apiGroups: [subresources.kubevirt.io], resources: [virtualmachineinstances/guestosinfo], verbs: [get] }
  # Optional: LoadBalancer Services.
  - { apiGroups: [""], resources: [services], verbs: [get, list, watch, create, update, delete] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: hyperccm, namespace: VM_NAMESPACE }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: hyperccm }
subjects: [{ kind: ServiceAccount, name: hyperccm, namespace: VM_NAMESPACE }]
---
# Optional: zones and regions, and telling a VMI that crashed from one whose host was lost.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: hyperccm-hosts }
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: hyperccm-hosts-VM_NAMESPACE }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hyperccm-hosts }
subjects: [{ kind: ServiceAccount, name: hyperccm, namespace: VM_NAMESPACE }]
