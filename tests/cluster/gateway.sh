# shellcheck shell=bash
# The checks of the gateway, in namespaces that enforce the `restricted` Pod Security level.

release() {
    helm upgrade --install shared helm/outgate --namespace shared --wait --values tests/cluster/gateway-values.yaml \
        --set-file "gateway.files.upstream-ca\.pem=$STATE/origins.pem" "$@"
}
in_tenant() { kubectl --namespace tenants exec client -- "$@"; }
# as_tenant NAME PROXY CURL-ARGUMENTS...
as_tenant() { in_tenant curl -sS --cacert /trust/ca.pem --proxy "http://$1:password-of-$1@$2:3128" "${@:3}"; }
gateway_pods() { kubectl --namespace shared get pods --selector app.kubernetes.io/component=gateway --output "jsonpath=$1"; }
gateway_secrets() { kubectl --namespace shared get secrets --selector app.kubernetes.io/component=gateway --output 'jsonpath={..data}'; }

gateway() {
    check "the gateway and its workload are admitted under restricted, and it passes its test"
    refused 'violates PodSecurity' kubectl --namespace shared run trial --image "$TOOLS" --dry-run=server
    says deployed release
    says created kubectl apply --filename tests/cluster/client.yaml
    says 'Phase: +Succeeded' helm test shared --namespace shared
    says 'held +denied_name' kubectl --namespace shared logs shared-outgate-gateway-test
    says 'condition met' kubectl --namespace tenants wait pod/client --for condition=Ready --timeout 4m
    says Egress kubectl --namespace tenants get networkpolicies --output 'jsonpath={..policyTypes}'

    check "two tenants stay apart, at the Service and at each replica, under one CA"
    local service=10.96.0.53 replicas proxy
    read -ra replicas <<<"$(gateway_pods '{.items[*].status.podIP}')"
    [ ${#replicas[@]} = 2 ] || fail "expected two replicas, not ${replicas[*]}"
    for proxy in $service "${replicas[@]}"; do
        says 's_server' as_tenant red "$proxy" https://ok.test/
        says host_not_allowed as_tenant red "$proxy" http://other.test/
        says hello as_tenant blue "$proxy" http://other.test/
        says host_not_allowed as_tenant blue "$proxy" http://ok.test/
        as_tenant blue "$proxy" http://outgate.internal/denials >"$STATE/denials"
        says ok.test cat "$STATE/denials"
        never other.test "$STATE/denials"
        says unknown_client as_tenant nobody "$proxy" http://other.test/
    done
    says '"tenant":"red".*host_not_allowed|host_not_allowed.*"tenant":"red"' \
        kubectl --namespace shared logs --selector app.kubernetes.io/component=gateway --tail -1
    says blue kubectl --namespace shared exec deployment/shared-outgate-gateway -- /outgate status

    check "the proxy port speaks TLS under its Service's address"
    kubectl --namespace shared get secret shared-outgate-gateway-tls --output 'jsonpath={.data.ca\.crt}' | base64 -d >"$STATE/front.pem"
    says hello curl -sS --proxy-cacert "$STATE/front.pem" --proxy "https://blue:password-of-blue@$service:3128" http://other.test/

    check "an upgrade adds a tenant known by its address, with its own DNS, and restarts nothing"
    local pods secrets address
    pods=$(gateway_pods '{.items[*].metadata.uid}') secrets=$(gateway_secrets)
    address=$(kubectl --namespace tenants get pod client --output 'jsonpath={.status.podIP}')
    refused '' in_tenant nslookup -type=a other.test $service
    echo "{version: 1, extends: ../files/other.yaml, identity: {clients: {sources: [$address/32]}}}" >"$STATE/green.yaml"
    says deployed release --set-file "gateway.tenants.green=$STATE/green.yaml"
    await says "$MOCK" in_tenant nslookup -type=a other.test $service
    refused NXDOMAIN in_tenant nslookup -type=a ok.test $service
    await says hello in_tenant curl -sS --proxy http://$service:3128 http://other.test/
    [ "$(gateway_pods '{.items[*].metadata.uid}')" = "$pods" ] || fail "the gateway was restarted"
    [ "$(gateway_secrets)" = "$secrets" ] || fail "its certificates changed"
}
