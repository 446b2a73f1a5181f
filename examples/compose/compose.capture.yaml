# outgate as a sidecar. All three containers share one network namespace, in which `lockdown` captures the
# workload's traffic, so clients need no proxy variables.
#
#   OUTGATE_RESOLVER=192.0.2.53:53 docker compose -f compose.capture.yaml run --rm workload

x-confined: &confined
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

services:
  outgate:
    <<: *confined
    image: &image ${OUTGATE_IMAGE:-localhost/outgate:0.1.0}
    user: "1337"
    command: [serve, --manifest=/outgate.yaml, --transparent-listen=127.0.0.1:15001]
    environment:
      # Docker's own resolver forwards from inside this namespace, where it would be captured too.
      OUTGATE_RESOLVER: ${OUTGATE_RESOLVER:?set it to your DNS server, as IP:PORT}
    volumes: [./outgate.yaml:/outgate.yaml:ro]

  lockdown:
    <<: *confined
    image: *image
    user: "0"
    cap_add: [NET_ADMIN]
    command: [lockdown, --proxy-uid=1337]
    network_mode: service:outgate

  workload:
    <<: *confined
    image: curlimages/curl
    user: "1000"
    command: [curl, --retry, "5", --retry-all-errors, https://example.com]
    network_mode: service:outgate
    depends_on:
      lockdown: {condition: service_completed_successfully}
