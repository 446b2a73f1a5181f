# May install packages and clone; may not publish or push. Passes `outgate check --strict`.
version: 1
extends: test-and-patch
run:
  purpose: Run the tests and propose a patch
  owner: platform-team
  unattended: true
  max_duration_seconds: 1800
network:
  allow:
    - {host: npm.example.com, preset: npm, reason: Install npm packages}
    - {host: pypi.example.com, preset: pypi, reason: Find Python packages}
    - {host: files.example.com, preset: pypi, reason: Download Python packages}
    - {host: git.example.com, preset: git, paths: ["/acme/**"], reason: Clone our repositories}
  limits: {upload_bytes: 10MB}
resources: {cpu: 2, memory_mb: 4096}
filesystem:
  writable_paths: [/workspace, /scratch]
