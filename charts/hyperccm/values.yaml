# Where the cloud-config comes from. Set exactly one of the first four.
cloudConfig:
  # The file's text: --set-file cloudConfig.inline=cloud-config.yaml
  inline: ""
  # A Secret in the release's namespace.
  existingSecret: ""
  # A file on each control-plane host. Rancher's is root's alone, so with this
  # the Pod runs as root, though with no capability.
  hostPath: ""
  # Or several platforms: a list of cloud-configs, each with a name.
  backends: []
  # With backends: the defaults of their nodes sections, and the one for Services that name none.
  nodes: {}
  servicesBackend: ""
  # The key in existingSecret.
  key: cloud-config

# Secrets with files that the cloud-config names. Each is mounted at /etc/hyperccm-secrets/<name>,
# and a change to one needs no restart.
credentialSecrets: []

# The driver. If empty, the shape of the cloud-config decides.
provider: ""
# --cluster-name. If empty, global.cattle.clusterName.
clusterName: ""
# --controllers. If empty, all.
controllers: []
# Run each controller as its own ServiceAccount of kube-system.
useServiceAccountCredentials: false
logLevel: 0
extraArgs: []

image:
  # If empty, Rancher's default registry, else "localhost": the name of the
  # image in the archive that `make dist` builds.
  registry: ""
  repository: hyperccm
  # If empty, the chart's version.
  tag: ""
  # sha256:..., as `make push` prints it. It overrides the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# More than one needs as many hosts. One leads, and the others stand by.
replicas: 1
# The Deployment's. If empty, one that keeps a replica running wherever there is a Node to spare.
strategy: {}
podDisruptionBudget:
  enabled: true
# Health checks and metrics. With the host's network, it must be free there.
port: 10258

# Where no kube-proxy serves the `kubernetes` Service: 127.0.0.1 and 6443.
apiServer:
  host: ""
  port: 6443

# Run outside the guest cluster, as an ordinary Pod of the cluster that hosts it.
hosted:
  # A Secret with the guest cluster's kubeconfig. Setting it turns this mode on.
  kubeconfigSecret: ""
  kubeconfigKey: value
  # The namespace of the VMs, if they are on KubeVirt in this very cluster. The
  # Pod's ServiceAccount is then given the permissions to read them.
  kubevirtNamespace: ""
  # The same for further namespaces, each of which is a backend.
  moreKubevirtNamespaces: []

# Announces the addresses of LoadBalancer Services on Harvester. Leave it off while
# Harvester's own chart, which has a kube-vip, is installed.
kubeVip:
  enabled: false
  # If empty, the one that Harvester's chart ships, from Rancher's default registry if there is one.
  # It is pulled with image.pullSecrets.
  image: ""
  # Besides those of hyperccm's own Pod.
  tolerations: []
  # If empty, control-plane Nodes.
  affinity: {}
  env:
    svc_enable: "true"
    vip_arp: "true"
    vip_subnet: "32,128"
    vip_leaderelection: "true"
    lb_enable: "true"
    cp_enable: "false"

rbac:
  create: true
  # The rights for nodes.outOfService and nodes.fence, which include deleting Pods. If empty, they are granted when a
  # cloud-config in these values turns either on. The chart cannot see into an existingSecret or a hostPath.
  failover: ""
serviceAccount:
  annotations: {}

metrics:
  # These two need the Prometheus operator.
  serviceMonitor: false
  alerts: false
  labels: {}
  # A ConfigMap with the label that Grafana's sidecar looks for.
  dashboard: false

resources:
  requests:
    cpu: 50m
    memory: 96Mi
# If empty, system-cluster-critical; in hosted mode, none.
priorityClassName: ""
# Overrides the Pod's own, key by key.
podSecurityContext: {}
# If empty, Default, which is the host's DNS; in hosted mode, ClusterFirst.
dnsPolicy: ""
dnsConfig: {}
hostAliases: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
# If empty, control-plane Nodes; in hosted mode, any.
nodeAffinity: {}
extraTolerations: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
