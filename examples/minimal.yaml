# One host, on port 443. Everything else is denied.
version: 1
network:
  allow:
    - host: example.com
      reason: Try outgate
