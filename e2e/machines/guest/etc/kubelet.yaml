apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
enableServer: false
makeIPTablesUtilChains: false
resolvConf: ""
authentication: { webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
# The disk is small, and the pause image cannot be pulled again.
evictionHard: { nodefs.available: "1%" }
imageGCHighThresholdPercent: 100
# The controller manager can then call the Node silent sooner.
nodeLeaseDurationSeconds: 12
