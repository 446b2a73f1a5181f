# A workload of the gateway, with no privileges at all.
apiVersion: v1
kind: Pod
metadata: {name: client, namespace: tenants}
spec:
  securityContext: {runAsNonRoot: true, runAsUser: 2000, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: client
      image: localhost/tools:1
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: trust, mountPath: /trust}]
  volumes:
    - {name: trust, configMap: {name: shared-outgate-gateway-ca}}
