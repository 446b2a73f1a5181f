webhook:
  podDisruptionBudget: {enabled: true}
  manifests:
    default:
      namespaces: [agents]
      credentialsSecret: outgate-sidecar-keys
      manifest:
        version: 1
        network:
          allow:
            - {host: ok.test, ports: [80, 443], methods: [GET], addresses: [10.200.0.2/32]}
            - {host: keyed.test, ports: [8443], addresses: [10.200.0.2/32]}
            - {host: unused.test, ports: [80], addresses: [10.200.0.2/32]}
            - {host: db.services, ports: [8080], addresses: [10.96.0.0/24]}
            - {host: db.services.svc.cluster.local, ports: [8080], addresses: [10.96.0.0/24]}
        identity:
          credentials:
            - {name: model-api, source: {env: REAL_KEY}, variable: MODEL_KEY, hosts: [keyed.test]}
