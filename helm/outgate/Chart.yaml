apiVersion: v2
name: outgate
description: Makes outgate the only way out of a pod, as an injected sidecar or a shared gateway
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars, admission policies and the sleep hook are all on by default from here.
kubeVersion: ">=1.30.0-0"
keywords: [egress, proxy, dns, sandbox]
annotations:
  licenses: Apache-2.0
