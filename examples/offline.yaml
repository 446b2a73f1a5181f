# An agent that reads a repository and explains it needs no network at all.
version: 1
extends: read-and-explain
run:
  purpose: Explain the build failure
  owner: platform-team
  unattended: true
  max_duration_seconds: 300
resources: {cpu: 1, memory_mb: 1024}
filesystem:
  writable_paths: [/scratch]
