version: 1
run:
  purpose: Fetch one page from a container that has no other way out
  owner: platform-team
network:
  allow:
    - {host: example.com, reason: The page to fetch}
