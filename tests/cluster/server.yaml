# A server with probes, which calls out once more as it shuts down.
apiVersion: apps/v1
kind: Deployment
metadata: {name: server}
spec:
  selector: {matchLabels: {app: server}}
  template:
    metadata: {labels: {app: server}}
    spec:
      containers:
        - name: server
          image: localhost/tools:1
          command: [sh, -c]
          args:
            - |
              trap 'sleep 2; curl -sS http://ok.test/on-shutdown; exit' TERM
              echo inbound >/tmp/index.html
              httpd -f -h /tmp -p 8080 &
              wait
          startupProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, failureThreshold: 60}
          readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 10}
