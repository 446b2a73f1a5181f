//! Linux namespaces and firewall rules.
