# Reads of any public site, decrypted and recorded, with Authorization and Cookie removed.
# A URL can still carry data out, so give this run nothing secret.
version: 1
run:
  purpose: Read public documentation
  owner: platform-team
  max_duration_seconds: 900
network:
  mode: public_lookup
  allow:
    - {host: "*", ports: [80, 443], reason: Read public pages}
  deny:
    - {host: "**.paste.example", reason: A known drop for stolen data}
  limits: {requests_per_second: 20, distinct_names: 200}
