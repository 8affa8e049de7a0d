# For `promtool test rules`.
rule_files: [rules.yaml]
tests:
  - name: all is well
    interval: 1m
    input_series:
      - { series: 'up{namespace="kube-system",service="hyperccm",pod="a"}', values: 1x60 }
      - { series: 'up{namespace="kube-system",service="hyperccm",pod="b"}', values: 0x60 }
      - { series: 'leader_election_master_status{namespace="kube-system",service="hyperccm",pod="a"}', values: 1x20 0 0 1x38 }
      - { series: 'leader_election_master_status{namespace="kube-system",service="hyperccm",pod="b"}', values: 0x60 }
      - { series: 'hyperccm_nodes_kept{namespace="kube-system",service="hyperccm",backend="a",reason="VMNeverSeen"}', values: 1 1 0x58 }
      - { series: 'hyperccm_node_problems{namespace="kube-system",service="hyperccm",reason="VMNotFound"}', values: 0x18 1x10 0x30 }
      - { series: 'hyperccm_service_problems{namespace="kube-system",service="hyperccm",reason="LoadBalancerWarning"}', values: 1x60 }
      - { series: 'hyperccm_nodes_waiting{namespace="other",service="hyperccm"}', values: 1x60 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 22m, exp_samples: [] }
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 60m, exp_samples: [] }

  - name: the Pod is gone, and its target with it
    interval: 1m
    input_series:
      - { series: 'up{namespace="kube-system",service="hyperccm"}', values: 1x5 stale }
      - { series: 'up{namespace="other",service="hyperccm"}', values: 1x60 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: [{ labels: '{alertname="HyperccmDown"}', value: 1 }]

  - name: the first refusal to delete, whose series is born at 1
    interval: 1m
    input_series:
      - { series: 'up{namespace="kube-system",service="hyperccm"}', values: 1x60 }
      - { series: 'hyperccm_nodes_kept{namespace="kube-system",service="hyperccm",backend="a",reason="VMNeverSeen"}', values: _x5 1x55 }
    promql_expr_test:
      - expr: count by (alertname, reason) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples: [{ labels: '{alertname="HyperccmDeletionRefused",reason="VMNeverSeen"}', value: 1 }]

  - name: it runs, and nothing works
    interval: 1m
    input_series:
      - { series: 'up{namespace="kube-system",service="hyperccm"}', values: 1x60 }
      - { series: 'leader_election_master_status{namespace="kube-system",service="hyperccm"}', values: 0x60 }
      - { series: 'hyperccm_nodes_waiting{namespace="kube-system",service="hyperccm"}', values: 1x60 }
      - { series: 'hyperccm_node_problems{namespace="kube-system",service="hyperccm",reason="NoAddress"}', values: 1x60 }
      - { series: 'hyperccm_service_problems{namespace="kube-system",service="hyperccm",reason="SyncLoadBalancerFailed"}', values: 1x60 }
      - { series: 'hyperccm_inventory_age_seconds{namespace="kube-system",service="hyperccm",backend="a",scope="b"}', values: 0+60x60 }
      - { series: 'hyperccm_config_not_in_force{namespace="kube-system",service="hyperccm",reason="Invalid"}', values: 1x60 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="HyperccmNoLeader"}', value: 1 }
          - { labels: '{alertname="HyperccmNodesWaiting"}', value: 1 }
          - { labels: '{alertname="HyperccmNodeProblem"}', value: 1 }
          - { labels: '{alertname="HyperccmServicesFailing"}', value: 1 }
          - { labels: '{alertname="HyperccmPlatformUnreadable"}', value: 1 }
          - { labels: '{alertname="HyperccmConfigNotInForce"}', value: 1 }

  - name: a host dies, a Node is failed over, and a fence is stuck
    interval: 1m
    input_series:
      - { series: 'up{namespace="kube-system",service="hyperccm"}', values: 1x60 }
      - { series: 'leader_election_master_status{namespace="kube-system",service="hyperccm"}', values: 1x60 }
      - { series: 'hyperccm_host_state{namespace="kube-system",service="hyperccm",host="a",state="Unreachable"}', values: _x20 1x10 stale }
      - { series: 'hyperccm_host_state{namespace="kube-system",service="hyperccm",host="b",state="Maintenance"}', values: 1x60 }
      - { series: 'hyperccm_node_problems{namespace="kube-system",service="hyperccm",reason="HostInMaintenance"}', values: 1x60 }
      - { series: 'hyperccm_node_problems{namespace="kube-system",service="hyperccm",reason="FenceFailed"}', values: 0x20 1x10 0x30 }
      - { series: 'hyperccm_failovers_total{namespace="kube-system",service="hyperccm",backend="a"}', values: 0x20 1x40 }
      - { series: 'hyperccm_fence_calls_total{namespace="kube-system",service="hyperccm",power="off",result="ok"}', values: 0x20 1x40 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 19m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="HyperccmHostUnreachable"}', value: 1 }
          - { labels: '{alertname="HyperccmFailover"}', value: 1 }
          - { labels: '{alertname="HyperccmFenced"}', value: 1 }
          - { labels: '{alertname="HyperccmFenceFailing"}', value: 1 }
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 60m, exp_samples: [] }
