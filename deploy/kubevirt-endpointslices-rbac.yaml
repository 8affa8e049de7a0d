# What hyperccm needs beside kubevirt-rbac.yaml, if loadBalancer.enableEPSController is on.
# Whoever may write EndpointSlices can send a Service's traffic to any address in the KubeVirt cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: hyperccm-endpointslices, namespace: VM_NAMESPACE }
rules:
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch, create, update, delete] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: hyperccm-endpointslices, namespace: VM_NAMESPACE }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: hyperccm-endpointslices }
subjects: [{ kind: ServiceAccount, name: hyperccm, namespace: VM_NAMESPACE }]
