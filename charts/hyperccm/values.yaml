# False installs nothing. A parent chart may name it in its `condition`.
enabled: true
# The label app.kubernetes.io/name, and the end of each object's name. If empty, hyperccm.
# It is in the Deployment's selector, which cannot be changed after the install.
nameOverride: ""
# The whole name of each object.
fullnameOverride: ""
# Labels for each object and each Pod.
commonLabels: {}

# Where the cloud-config comes from. Set exactly one of the first five.
cloudConfig:
  # The file's text: --set-file cloudConfig.inline=cloud-config.yaml
  inline: ""
  # A Secret in the release's namespace.
  existingSecret: ""
  # A ConfigMap there, for a cloud-config with no credentials in it, as cloud-provider-vsphere has.
  existingConfigMap: ""
  # A file on each control-plane host. Rancher's is root's alone, so with this
  # the Pod runs as root, though with no capability.
  hostPath: ""
  # Or several platforms: a list of cloud-configs, each with a name.
  backends: []
  # With backends: the defaults of their nodes sections, and the one for Services that name none.
  nodes: {}
  servicesBackend: ""
  # The key in existingSecret or existingConfigMap.
  key: cloud-config

# Secrets with files that the cloud-config names. Each is mounted at /etc/hyperccm-secrets/<name>,
# and a change to one needs no restart.
credentialSecrets: []

# The driver. If empty, the shape of the cloud-config decides.
# Where the chart cannot see the cloud-config, this also spares the Pod the rights that only other drivers need.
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
# The Deployment's. If empty, one that needs no Node to spare: an old Pod goes before a new one comes.
strategy: {}
podDisruptionBudget:
  enabled: true
# Health checks and metrics. With the host's network, it must be free there.
port: 10258

# Where no kube-proxy serves the `kubernetes` Service: 127.0.0.1, or a name or address in the API server's certificate.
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

# The Pod gets only the rights that these values call for. The chart can read a cloud-config that is inline or in
# backends, and is YAML or JSON. For any other, say here what it turns on.
rbac:
  create: true
  # True grants the rights for nodes.outOfService and nodes.fence, which include deleting Pods.
  failover: ""
  # True grants the rights for KubeVirt's loadBalancer.enableEPSController.
  endpointSlices: ""
  # The Secrets that vSphere's secretName names, each as name or namespace/name.
  secrets: []
serviceAccount:
  # False uses one that exists.
  create: true
  # If empty, the name of the other objects.
  name: ""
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
