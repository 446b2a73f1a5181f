//! A manifest as the sidecar will find it. It is loaded from its ConfigMap's own contents under the sidecar's paths, so
//! one that is accepted here also loads there.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use outgate_policy::{Credential, CredentialSource, Policy};
use serde_json::{Value, json};

use crate::Error;
use crate::bounds::CONFIG_MAP_BYTES;
use crate::field::{entry, text};
use crate::names::{self, CREDENTIALS, MANIFEST, MANIFEST_KEY, SECRET_PREFIX, UPSTREAM_CA_KEY};

/// The Secrets that the sidecar alone is given.
#[derive(Clone, Default)]
pub struct Secrets {
    /// A key for each credential's `source`.
    pub credentials: Option<String>,
    /// `tls.crt` and `tls.key` of the CA for inspection. Without it, each pod makes its own.
    pub ca: Option<String>,
}

pub struct Manifest {
    /// By their paths within the volume.
    files: BTreeMap<PathBuf, Vec<u8>>,
    /// Where the sidecar finds the manifest itself.
    pub(crate) path: PathBuf,
    pub(crate) policy: Policy,
    pub(crate) secrets: Secrets,
}

impl Manifest {
    /// Packs a manifest, which comes first, and the files that it names. Paths are absolute, and keep their relation.
    pub fn pack(files: Vec<(PathBuf, Vec<u8>)>, upstream_ca: Option<Vec<u8>>, secrets: Secrets) -> Result<Self, Error> {
        let paths: Vec<_> = files.iter().map(|(path, _)| outgate_policy::normalised(path)).collect();
        let first = paths.first().map_or(Path::new(""), PathBuf::as_path);
        let root = first.ancestors().skip(1).find(|root| paths.iter().all(|path| path.starts_with(root)));
        let within = |path: &Path| root.and_then(|root| path.strip_prefix(root).ok()).unwrap_or(path).to_owned();
        let mut files: BTreeMap<_, _> =
            paths.iter().zip(files).map(|(path, (_, bytes))| (within(path), bytes)).collect();
        files.extend(upstream_ca.map(|bytes| (UPSTREAM_CA_KEY.into(), bytes)));
        let size: usize = files.values().map(Vec::len).sum();
        if size > CONFIG_MAP_BYTES {
            return Err(Error::Unusable(format!(
                "the manifest and its files hold {size} bytes, and a ConfigMap at most {CONFIG_MAP_BYTES}"
            )));
        }
        Self::load(files, &within(first), secrets)
    }

    /// Reads a ConfigMap as the API server gives it.
    pub(crate) fn unpack(config_map: &Value) -> Result<Self, Error> {
        let section = |key| config_map.get(key).and_then(Value::as_object).into_iter().flatten();
        let plain = section("data").filter_map(|(key, value)| Some((key.into(), value.as_str()?.into())));
        let binary =
            section("binaryData").filter_map(|(key, value)| Some((key.into(), STANDARD.decode(value.as_str()?).ok()?)));
        let secret = |key: &str| match text(config_map, &format!("/metadata/annotations/{}", key.replace('/', "~1"))) {
            "" => Ok(None),
            name if name.starts_with(SECRET_PREFIX) => Ok(Some(name.to_owned())),
            name => Err(Error::Unusable(format!(
                "the annotation {key} names the Secret {name}, but only those named {SECRET_PREFIX}* are kept from pods"
            ))),
        };
        let secrets =
            Secrets { credentials: secret(names::CREDENTIALS_ANNOTATION)?, ca: secret(names::CA_ANNOTATION)? };
        Self::load(plain.chain(binary).collect(), Path::new(MANIFEST_KEY), secrets)
    }

    fn load(files: BTreeMap<PathBuf, Vec<u8>>, own: &Path, secrets: Secrets) -> Result<Self, Error> {
        let bytes = files.get(own).ok_or_else(|| Error::Unusable(format!("it has no key {}", own.display())))?;
        let path = Path::new(MANIFEST.path).join(own);
        let mut read = |named: &Path| {
            let found =
                outgate_policy::normalised(named).strip_prefix(MANIFEST.path).ok().and_then(|within| files.get(within));
            found
                .cloned()
                .ok_or_else(|| io::Error::other("the ConfigMap has no such file; name files by relative paths"))
        };
        let policy = Policy::load(&path, bytes, &mut read)
            .map_err(|findings| Error::Unusable(format!("the manifest is not valid in a pod\n\n{findings}")))?;
        let manifest = Self { files, path, policy, secrets };
        manifest.credentials().iter().try_for_each(|credential| manifest.can_supply(credential))?;
        Ok(manifest)
    }

    fn can_supply(&self, credential: &Credential) -> Result<(), Error> {
        let problem = match &credential.source {
            CredentialSource::Env(name) if name.starts_with("OUTGATE_") || name == "TMPDIR" => {
                format!("comes from {name}, but TMPDIR and OUTGATE_* configure the sidecar; choose another name")
            }
            CredentialSource::File(path)
                if outgate_policy::normalised(path).parent() != Some(Path::new(CREDENTIALS.path)) =>
            {
                format!("comes from a file that the sidecar lacks; write `file: {}/KEY`", CREDENTIALS.path)
            }
            CredentialSource::Env(_) | CredentialSource::File(_) if self.secrets.credentials.is_none() => format!(
                "needs a Secret; name one with --credentials-secret, or for the webhook with the annotation {}",
                names::CREDENTIALS_ANNOTATION
            ),
            _ => return Ok(()),
        };
        Err(Error::Unusable(format!("the credential {} {problem}", credential.name)))
    }

    pub(crate) fn credentials(&self) -> &[Credential] {
        &self.policy.manifest().identity.credentials
    }

    /// Whether the workload must be unable to get round the sidecar, or into it.
    pub(crate) fn is_strict(&self) -> bool {
        self.policy.manifest().network.proxy_required
            || !self.credentials().is_empty()
            || self.secrets.names().next().is_some()
    }

    pub(crate) fn has_upstream_ca(&self) -> bool {
        self.files.contains_key(Path::new(UPSTREAM_CA_KEY))
    }

    pub(crate) fn config_map(&self, name: &str, namespace: &str) -> Value {
        let mut config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
        if !namespace.is_empty() {
            *entry(&mut config_map, &["metadata", "namespace"]) = namespace.into();
        }
        for (key, bytes) in self.keys().zip(self.files.values()) {
            match str::from_utf8(bytes) {
                Ok(text) => *entry(&mut config_map, &["data", &key]) = text.into(),
                Err(_) => *entry(&mut config_map, &["binaryData", &key]) = STANDARD.encode(bytes).into(),
            }
        }
        config_map
    }

    /// The volume that puts each key at its path. Keys are listed only if need be, so that new ones show up by themselves.
    pub(crate) fn volume(&self, config_map: &str) -> Value {
        let mut volume = json!({"name": MANIFEST.name, "configMap": {"name": config_map, "defaultMode": 0o444}});
        let pairs = || self.keys().zip(self.files.keys());
        if pairs().any(|(key, path)| Path::new(&key) != path) {
            let items = pairs().map(|(key, path)| json!({"key": key, "path": path.to_string_lossy()}));
            *entry(&mut volume, &["configMap", "items"]) = items.collect();
        }
        volume
    }

    /// A key has no room for folders, spaces or accents. Such paths are numbered, which keeps them apart.
    fn keys(&self) -> impl Iterator<Item = String> {
        self.files.keys().enumerate().map(|(index, path)| {
            let path = path.to_string_lossy();
            let key = path.replace(|c: char| !(c.is_ascii_alphanumeric() || "-._".contains(c)), "_");
            if key == path { key } else { format!("_{index}_{key}") }
        })
    }
}

impl Secrets {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.credentials.iter().chain(&self.ca).map(String::as_str)
    }
}
