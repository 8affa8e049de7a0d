# What hyperccm needs beside rbac.yaml, if nodes.outOfService or nodes.fence is on.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hyperccm-failover
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete]
  # A Pod that a finalizer keeps is marked as failed instead.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hyperccm-failover
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hyperccm-failover }
subjects:
  - { kind: ServiceAccount, name: hyperccm, namespace: kube-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hyperccm-failover
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hyperccm-failover
  namespace: kube-node-lease
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: hyperccm-failover }
subjects:
  - { kind: ServiceAccount, name: hyperccm, namespace: kube-system }
