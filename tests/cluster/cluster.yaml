# What the cluster holds before outgate is installed.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: agents, labels: {outgate/inject: enabled}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: services}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: shared, labels: {pod-security.kubernetes.io/enforce: restricted}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: tenants, labels: {pod-security.kubernetes.io/enforce: restricted}}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: author, namespace: agents}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
    subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: author}]
  - apiVersion: v1
    kind: Secret
    metadata: {name: outgate-sidecar-keys, namespace: agents}
    stringData: {REAL_KEY: the-real-key-of-this-test}
  - apiVersion: v1
    kind: Service
    metadata: {name: db, namespace: services}
    spec: {clusterIP: 10.96.0.80, selector: {app: db}, ports: [{port: 8080}]}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: db, namespace: services}
    spec:
      selector: {matchLabels: {app: db}}
      template:
        metadata: {labels: {app: db}}
        spec:
          containers:
            - name: db
              image: localhost/tools:1
              command: [sh, -c, "echo hello >/tmp/index.html; exec httpd -f -h /tmp -p 8080"]
