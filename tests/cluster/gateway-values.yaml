webhook: {enabled: false}
gateway:
  enabled: true
  service: {clusterIP: 10.96.0.53}
  tls: {enabled: true}
  podDisruptionBudget: {enabled: true}
  workloads: [{namespace: tenants}]
  files:
    other.yaml: {version: 1, network: {allow: [{host: other.test, ports: [80], addresses: [10.200.0.2/32]}]}}
  # Each password is password-of-NAME.
  tenants:
    red:
      version: 1
      identity: {clients: {password_sha256: [d952beae74e783ab9800f28e72d296999d67e316203a82b73ea62b219911b5eb]}}
      network: {allow: [{host: ok.test, methods: [GET], addresses: [10.200.0.2/32]}]}
    blue:
      version: 1
      extends: ../files/other.yaml
      identity: {clients: {password_sha256: [27b164229e485d666692a60a3a9b7025d38166b00a5f76d50182931a23e2bd5d]}}
