# outgate as a gateway. The workload is only on an internal network, so it needs no firewall rule and nothing
# needs a capability. A client that ignores the proxy variables reaches nothing.
#
#   docker compose run --rm workload
#   docker compose run --rm verify
#   docker compose logs outgate

x-confined: &confined
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-inside: &inside
  <<: *confined
  networks: [inside]
  dns: [172.30.53.2]
  environment:
    HTTP_PROXY: &proxy http://172.30.53.2:3128
    HTTPS_PROXY: *proxy
    http_proxy: *proxy
    https_proxy: *proxy
    NODE_USE_ENV_PROXY: "1"
  depends_on: [outgate]

services:
  outgate:
    <<: *confined
    image: &image ${OUTGATE_IMAGE:-localhost/outgate:0.1.0}
    command: [serve, --manifest=/outgate.yaml, --listen=172.30.53.2:3128, --dns-listen=172.30.53.2:53]
    volumes: &manifest [./outgate.yaml:/outgate.yaml:ro]
    networks:
      inside: {ipv4_address: 172.30.53.2}
      outside: {}

  workload:
    <<: *inside
    image: curlimages/curl
    command: [curl, --retry, "5", --retry-connrefused, https://example.com]

  verify:
    <<: *inside
    image: *image
    command: [verify, --manifest=/outgate.yaml]
    volumes: *manifest
    profiles: [verify]

networks:
  inside:
    internal: true
    driver_opts:
      # Docker 28 or later. Without it, the workload can reach the host's services at the bridge's address.
      com.docker.network.bridge.gateway_mode_ipv4: isolated
    ipam:
      config: [{subnet: 172.30.53.0/24, ip_range: 172.30.53.128/25}]
  outside: {}
