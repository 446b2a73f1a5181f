//! The manifests in force, and their reloading. Each is reloaded alone, and one that fails leaves its last good policy.
//!
//! Files are polled, which also sees a ConfigMap's symlink swap. A change counts once the file has stopped changing,
//! since half a manifest can lack its deny rules.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use outgate_audit::{Event, clipped};
use outgate_gate::{Gate, Prepared};
use outgate_policy::Policy;

use crate::manifest::load::{Source, load_file};

pub(crate) const POLL: Duration = Duration::from_millis(250);
/// A manifest that failed is tried again this often, as the fault may lie in a file that it names.
const RETRY: Duration = Duration::from_secs(2);

/// Makes the process ready to enforce a tenant's policy, or says why it cannot.
pub(super) type Prepare<'a> = dyn Fn(&str, Policy) -> anyhow::Result<Prepared> + 'a;

#[derive(Default)]
pub(crate) struct Manifests {
    /// A gateway's folder.
    folder: Option<PathBuf>,
    /// It could not be read at the last poll, and that has been said.
    is_unreadable: bool,
    /// By tenant. A lone manifest's tenant has the empty name.
    watched: BTreeMap<String, Watched>,
    /// Loaded, and not yet in force.
    pub(super) initial: Vec<(String, Policy)>,
}

struct Watched {
    /// More than one is a fault.
    paths: Vec<PathBuf>,
    files: Files,
    /// The digest of the last policy that was put in force.
    in_force: String,
    failure: Option<(String, Instant)>,
}

/// Files that are read together.
pub(crate) struct Files {
    paths: Vec<PathBuf>,
    read: Vec<Option<Stamp>>,
    polled: Vec<Option<Stamp>>,
}

type Stamp = (u64, u64, [i64; 4]);

impl Manifests {
    pub(super) fn load(source: &Source) -> anyhow::Result<Self> {
        let (folder, paths) = match source.path() {
            Some(folder) if folder.is_dir() => (Some(folder.to_owned()), list(folder)?),
            Some(file) if file.is_file() => (None, BTreeMap::from([(String::new(), file.to_owned())])),
            // Flags, a pipe, or nothing at all: there is no file to watch.
            _ => return Ok(source.load()?.into()),
        };
        let mut manifests = Self { folder, ..Self::default() };
        for (tenant, path) in paths {
            let mut watched = Watched::new(vec![path]);
            let policy = watched.load(&tenant)?;
            watched.in_force = policy.sha256().to_owned();
            manifests.initial.push((tenant.clone(), policy));
            manifests.watched.insert(tenant, watched);
        }
        Ok(manifests)
    }

    pub(super) fn is_gateway(&self) -> bool {
        self.folder.is_some()
    }

    /// Puts changed manifests in force; with `forced`, all of them.
    pub(super) fn poll(&mut self, gate: &Gate, prepare: &Prepare, forced: bool) {
        let mut changes = self.rescan(gate, forced);
        for (tenant, watched) in &mut self.watched {
            let retry =
                watched.failure.as_ref().is_some_and(|(_, since)| since.elapsed() > RETRY) && watched.files.is_still();
            if !(watched.files.has_changed() || forced || retry) {
                continue;
            }
            let event = |action| Event {
                tenant: self.folder.is_some().then(|| tenant.as_str().into()),
                ..Event::lifecycle(action)
            };
            let before = watched.failure.take().map(|(message, _)| message);
            let loaded = watched.load(tenant);
            // The kubelet writes all of a ConfigMap's files anew when one changes.
            if !forced && before.is_none() && loaded.as_ref().is_ok_and(|policy| policy.sha256() == watched.in_force) {
                continue;
            }
            match loaded.and_then(|policy| prepare(tenant, policy)) {
                Ok(policy) => {
                    watched.in_force = policy.policy().sha256().to_owned();
                    let event = Event { manifest_sha256: Some(policy.policy().sha256().into()), ..event("reload") };
                    changes.push((tenant.clone(), Some(policy), event));
                }
                Err(error) => {
                    let message = format!("{error:#}");
                    if forced || before.as_ref() != Some(&message) {
                        tracing::error!("reload failed, and the last good manifest stays in force: {message}");
                        gate.record_lifecycle(Event {
                            detail: message.lines().next().map(clipped),
                            ..event("reload_failed")
                        });
                        gate.metrics().count_reload(false);
                    }
                    watched.failure = Some((message, Instant::now()));
                }
            }
        }
        gate.metrics().set_invalid_manifests(self.watched.values().filter(|watched| watched.failure.is_some()).count());
        if changes.is_empty() {
            return;
        }
        let (policies, events): (Vec<_>, Vec<_>) =
            changes.into_iter().map(|(tenant, policy, event)| ((tenant, policy), event)).unzip();
        gate.apply(policies);
        for event in events {
            let (action, tenant) = (event.action.as_deref().unwrap_or_default(), event.tenant.as_deref());
            tracing::info!("{action}: {}", tenant.unwrap_or("the new manifest is in force"));
            gate.metrics().count_reload(true);
            gate.record_lifecycle(event);
        }
    }

    /// Starts to watch a gateway's new files, and returns the removals of the tenants whose files have gone.
    fn rescan(&mut self, gate: &Gate, forced: bool) -> Vec<(String, Option<Prepared>, Event)> {
        let Some(found) = self.folder.as_deref().map(scan) else { return Vec::new() };
        let was_unreadable = std::mem::replace(&mut self.is_unreadable, found.is_err());
        let paths = match found {
            Ok(paths) => paths,
            Err(error) => {
                if forced || !was_unreadable {
                    tracing::error!("no tenant is added or removed: {error:#}");
                    gate.metrics().count_reload(false);
                }
                return Vec::new();
            }
        };
        // An editor may take a file away for a moment, and a tenant that is removed loses its connections.
        let gone = |tenant: &String, watched: &mut Watched| {
            !paths.contains_key(tenant) && (forced || watched.files.is_still())
        };
        let removed = self.watched.extract_if(.., gone).map(|(tenant, _)| {
            let event = Event { tenant: Some(tenant.as_str().into()), ..Event::lifecycle("tenant_removed") };
            (tenant, None, event)
        });
        let removed = removed.collect();
        for (tenant, paths) in paths {
            if self.watched.get(&tenant).is_none_or(|watched| watched.paths != paths) {
                self.watched.insert(tenant, Watched::new(paths));
            }
        }
        removed
    }
}

/// A policy that is never reloaded.
impl From<Policy> for Manifests {
    fn from(policy: Policy) -> Self {
        Self { initial: vec![(String::new(), policy)], ..Self::default() }
    }
}

impl Watched {
    fn new(paths: Vec<PathBuf>) -> Self {
        let files = Files { read: Vec::new(), polled: Vec::new(), paths: paths.clone() };
        Self { paths, files, in_force: String::new(), failure: None }
    }

    fn load(&mut self, tenant: &str) -> anyhow::Result<Policy> {
        self.files = Files::new(std::mem::take(&mut self.files.paths));
        let (policy, mut paths) = load_file(only(tenant, &self.paths)?)?;
        // A package manager writes to its lockfile, so a change there is the workload's and is no reason to reload.
        paths.retain(|path| !policy.is_lockfile(path));
        if paths != self.files.paths {
            let first = self.files.read.first().copied().flatten();
            self.files = Files::new(paths);
            // The stamp from before the read, so that a write during it is not missed.
            self.files.read.first_mut().into_iter().for_each(|stamp| *stamp = first);
        }
        Ok(policy)
    }
}

impl Files {
    /// Call it before reading them.
    pub(crate) fn new(paths: Vec<PathBuf>) -> Self {
        let read = stamps(&paths);
        Self { polled: read.clone(), read, paths }
    }

    /// Whether they differ from what was read, and are as they were at the last call.
    pub(crate) fn has_changed(&mut self) -> bool {
        let before = std::mem::replace(&mut self.polled, stamps(&self.paths));
        before == self.polled && before != self.read
    }

    fn is_still(&self) -> bool {
        stamps(&self.paths) == self.polled
    }
}

fn stamps(paths: &[PathBuf]) -> Vec<Option<Stamp>> {
    let stamp = |file: fs::Metadata| {
        (file.ino(), file.len(), [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()])
    };
    paths.iter().map(|path| fs::metadata(path).ok().map(stamp)).collect()
}

/// A folder's manifests by tenant.
pub(super) fn list(folder: &Path) -> anyhow::Result<BTreeMap<String, PathBuf>> {
    scan(folder)?.iter().map(|(tenant, paths)| Ok((tenant.clone(), only(tenant, paths)?.clone()))).collect()
}

/// Hidden files, such as a ConfigMap's own, are not tenants.
fn scan(folder: &Path) -> anyhow::Result<BTreeMap<String, Vec<PathBuf>>> {
    let mut tenants = BTreeMap::<_, Vec<_>>::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))? {
        let path = entry?.path();
        if let (Some(tenant), Some("yaml" | "yml" | "json")) =
            (path.file_stem().and_then(|stem| stem.to_str()), path.extension().and_then(|end| end.to_str()))
            && !tenant.starts_with('.')
        {
            tenants.entry(tenant.to_owned()).or_default().push(path);
        }
    }
    tenants.values_mut().for_each(|paths| paths.sort());
    Ok(tenants)
}

fn only<'a>(tenant: &str, paths: &'a [PathBuf]) -> anyhow::Result<&'a PathBuf> {
    match paths {
        [one, other, ..] => {
            bail!("{} and {} are both manifests for the tenant {tenant}", one.display(), other.display())
        }
        _ => paths.first().context("there is no manifest"),
    }
}
