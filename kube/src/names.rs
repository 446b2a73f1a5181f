//! The names, paths and numbers that injected pods, the webhook and the chart agree on.

/// On a namespace or a pod, `enabled` asks the webhook for the sidecar.
pub const INJECT_LABEL: &str = "outgate/inject";
/// On a pod, asks for the sidecar with the manifest of this name.
pub const MANIFEST_LABEL: &str = "outgate/manifest";
/// Marks injected pods for selectors. It proves nothing, and is never read.
pub const SIDECAR_LABEL: &str = "outgate/sidecar";
pub const DEFAULT_MANIFEST: &str = "default";

/// The chart keeps pods' authors from writing the ConfigMaps and Secrets whose names start so.
pub const CONFIG_MAP_PREFIX: &str = "outgate-manifest-";
pub const SECRET_PREFIX: &str = "outgate-sidecar-";
/// Annotations on a manifest's ConfigMap, each naming a Secret beside it.
pub const CREDENTIALS_ANNOTATION: &str = "outgate/credentials-secret";
pub const CA_ANNOTATION: &str = "outgate/ca-secret";
/// Keys of a manifest's ConfigMap.
pub const MANIFEST_KEY: &str = "outgate.yaml";
pub const UPSTREAM_CA_KEY: &str = "upstream-ca.pem";

pub const LOCKDOWN: &str = "outgate-lockdown";
pub const SIDECAR: &str = "outgate";
/// The one user whose packets may leave the pod. It is under 65536, so that pods with a user namespace can map it.
pub const PROXY_UID: u32 = 61337;

pub const PROXY_PORT: u16 = 3128;
pub const TRANSPARENT_PORT: u16 = 15001;
pub const DNS_PORT: u16 = 15053;
pub const ADMIN_PORT: u16 = 15090;

/// A volume, and where it is mounted.
#[derive(Clone, Copy)]
pub struct Volume {
    pub name: &'static str,
    pub path: &'static str,
}

pub const MANIFEST: Volume = Volume { name: "outgate-manifest", path: "/etc/outgate/manifest" };
pub const CA: Volume = Volume { name: "outgate-ca", path: "/etc/outgate/ca" };
pub const CREDENTIALS: Volume = Volume { name: "outgate-credentials", path: "/etc/outgate/credentials" };
pub const CONTROL: Volume = Volume { name: "outgate-control", path: "/etc/outgate/control" };
/// The sidecar's TMPDIR, where bodies wait for approval.
pub const SPOOL: Volume = Volume { name: "outgate-spool", path: "/etc/outgate/spool" };
/// The only one that the workload sees.
pub const TRUST: Volume = Volume { name: "outgate-trust", path: "/etc/outgate/trust" };

pub(crate) fn is_our_volume(name: &str) -> bool {
    [MANIFEST, CA, CREDENTIALS, CONTROL, SPOOL, TRUST].iter().any(|volume| volume.name == name)
}

pub(crate) fn is_our_container(name: &str) -> bool {
    [LOCKDOWN, SIDECAR].contains(&name)
}

/// Whether Kubernetes takes this as the name of a namespaced object. Such a name is also safe in a URL's path.
pub fn is_object_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
    };
    name.len() <= 253 && name.split('.').all(is_label)
}
