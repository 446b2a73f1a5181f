# A Job that knows nothing of outgate. It fails at the first line that does not go as the manifest says.
apiVersion: batch/v1
kind: Job
metadata: {name: agent}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      initContainers:
        - name: prepare
          image: localhost/tools:1
          command: [sh, -exc]
          args:
            - |
              curl -sS --noproxy '*' http://ok.test/from-init
              curl -sS --noproxy '*' http://10.200.0.3/ | grep host_not_allowed
      containers:
        - name: agent
          image: localhost/tools:1
          securityContext: {runAsUser: 0}
          command: [sh, -exc]
          args:
            - |
              direct() { curl -sS --noproxy '*' "$@"; }
              for curl in 'curl -sS' direct; do
                $curl http://ok.test/ | grep hello
                $curl https://ok.test/ | grep s_server
                $curl -X POST https://ok.test/ | grep method_not_allowed
                $curl http://db.services:8080/ | grep hello
                $curl http://db.services.svc.cluster.local:8080/ | grep hello
                $curl http://10.200.0.3/ | grep host_not_allowed
              done
              curl -sS http://no.test/ | grep host_not_allowed
              direct http://no.test/ 2>&1 | grep 'Could not resolve'
              direct --resolve no.test:80:10.200.0.3 http://no.test/ | grep host_not_allowed
              grep ndots:5 /etc/resolv.conf

              # Root here can become neither the sidecar's user nor any other.
              nsenter -S 61337 true 2>&1 | grep 'not permitted'
              test "$(ls /etc/outgate)" = trust
              test -z "$(grep -rl 'PRIVATE KEY' /etc/outgate)"
              touch /etc/outgate/trust/bundle.pem 2>&1 | grep Read-only
              test -z "$(env | grep the-real-key)"
              echo "$MODEL_KEY" | grep -E '^outgate_[0-9a-f]{40}$'
              curl -sS --max-time 3 -H "Authorization: Bearer $MODEL_KEY" https://keyed.test:8443/ 2>&1 | grep 'timed out'
