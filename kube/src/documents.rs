//! Injection into a stream of Kubernetes YAML. Either every pod in it gets the sidecar, or nothing is returned.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::bounds::INPUT_BYTES;
use crate::field::{entry, list, text};
use crate::names::{CONFIG_MAP_PREFIX, is_object_name};
use crate::pod::Injector;
use crate::{Error, Manifest, Settings};

/// API group, kind, and the JSON pointer to its pod.
const WORKLOADS: &[(&str, &str, &str)] = &[
    ("", "Pod", ""),
    ("", "PodTemplate", "/template"),
    ("", "ReplicationController", "/spec/template"),
    ("apps", "DaemonSet", "/spec/template"),
    ("apps", "Deployment", "/spec/template"),
    ("apps", "ReplicaSet", "/spec/template"),
    ("apps", "StatefulSet", "/spec/template"),
    ("batch", "CronJob", "/spec/jobTemplate/spec/template"),
    ("batch", "Job", "/spec/template"),
];

pub struct Injected {
    /// The input in its order, with the manifest's ConfigMap ahead of the first workload that mounts it.
    pub documents: Vec<Value>,
    pub warnings: Vec<String>,
}

/// Reads scalars as kubectl does: `0644` is octal, and a bare `yes` is true.
pub fn read_documents(text: &str) -> Result<Vec<Value>, Error> {
    let mut options = serde_saphyr::Options::default();
    options.legacy_octal_numbers = true;
    options.strict_indentation = false;
    if let Some(budget) = &mut options.budget {
        // The input's size bounds these. The bounds on depth and on aliases stay.
        (budget.max_documents, budget.max_nodes, budget.max_events) = (INPUT_BYTES, INPUT_BYTES, INPUT_BYTES);
    }
    let documents = serde_saphyr::from_str_multiple_with_options::<Value, Vec<_>>(text, options);
    let documents = documents.map_err(|error| Error::Unusable(error.to_string()))?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).map(plain_list).collect())
}

/// Makes a `List` of a `PodList` or the like, whose items may leave out their kind, so that it has room for a ConfigMap.
fn plain_list(mut document: Value) -> Value {
    let version = text(&document, "/apiVersion").to_owned();
    let kind = text(&document, "/kind").strip_suffix("List").unwrap_or_default().to_owned();
    if let Some(Value::Array(items)) = document.get_mut("items").filter(|_| !kind.is_empty()) {
        for item in items.iter_mut().filter_map(Value::as_object_mut) {
            item.entry("apiVersion").or_insert(version.as_str().into());
            item.entry("kind").or_insert(kind.as_str().into());
        }
        *entry(&mut document, &["apiVersion"]) = "v1".into();
        *entry(&mut document, &["kind"]) = "List".into();
    }
    document
}

pub fn write_documents(documents: &[Value]) -> Result<String, Error> {
    let mut options = serde_saphyr::SerializerOptions::default();
    // A folded line is harder to search for.
    options.folded_wrap_chars = usize::MAX;
    let texts = documents.iter().map(|document| serde_saphyr::to_string_with_options(document, options.clone()));
    Ok(texts.collect::<Result<Vec<_>, _>>().map_err(|error| Error::Unusable(error.to_string()))?.join("---\n"))
}

/// With a `name`, the workloads of a namespace share one ConfigMap. Otherwise each has its own, so that injecting one
/// never changes another's rules.
pub fn inject(
    documents: Vec<Value>,
    settings: &Settings,
    manifest: &Manifest,
    name: Option<&str>,
) -> Result<Injected, Error> {
    let mut walk = Walk { settings, manifest, name, made: BTreeSet::new(), warnings: Vec::new(), refusals: Vec::new() };
    documents.iter().for_each(|document| walk.foresee(document));
    let stale = std::mem::take(&mut walk.made);
    let documents = walk.objects(documents, &stale)?;
    if walk.made.is_empty() && walk.refusals.is_empty() {
        walk.refusals.push("the input holds no Pod, Job, CronJob, Deployment, StatefulSet or DaemonSet".to_owned());
    }
    if walk.refusals.is_empty() {
        Ok(Injected { documents, warnings: walk.warnings })
    } else {
        Err(Error::Refused(walk.refusals))
    }
}

/// A ConfigMap's namespace and name.
type Place = (String, String);

struct Walk<'a> {
    settings: &'a Settings,
    manifest: &'a Manifest,
    name: Option<&'a str>,
    made: BTreeSet<Place>,
    warnings: Vec<String>,
    refusals: Vec<String>,
}

impl Walk<'_> {
    /// Finds the ConfigMaps that will be made, whose copies from an earlier run must go.
    fn foresee(&mut self, object: &Value) {
        list(object, "/items").iter().for_each(|item| self.foresee(item));
        if pod_pointer(object).is_some() {
            self.made.insert(self.place(object));
        }
    }

    fn objects(&mut self, objects: Vec<Value>, stale: &BTreeSet<Place>) -> Result<Vec<Value>, Error> {
        let mut result = Vec::new();
        for mut object in objects {
            let (kind, name) = (text(&object, "/kind"), text(&object, "/metadata/name"));
            let place = (text(&object, "/metadata/namespace").to_owned(), name.to_owned());
            let title = format!("{kind} {}", own_name(&object));
            if kind.is_empty() || text(&object, "/apiVersion").is_empty() {
                return Err(Error::Unusable("each document and list item needs an apiVersion and a kind".to_owned()));
            } else if let Some(key) = stray_items(&object) {
                let why = "kubectl would apply these in place of the object; only a List may have them";
                self.refusals.push(format!("{title}: {key}: {why}"));
            } else if kind == "ConfigMap" && stale.contains(&place) {
                continue;
            } else if kind == "List" {
                if let Some(Value::Array(items)) = object.get_mut("items") {
                    *items = self.objects(std::mem::take(items), stale)?;
                }
            } else if let Some(pointer) = pod_pointer(&object) {
                result.extend(self.workload(&mut object, pointer, &title)?);
            } else if let Some(path) = stray_pod(&object) {
                let why =
                    "inject does not know this kind, and its pods would run unguarded; let the webhook inject them";
                self.refusals.push(format!("{title}: {}: {why}", path.trim_start_matches('.')));
            }
            result.push(object);
        }
        Ok(result)
    }

    /// Returns its ConfigMap, unless that has been made already.
    fn workload(&mut self, object: &mut Value, pointer: &str, title: &str) -> Result<Option<Value>, Error> {
        let (namespace, config_map) = self.place(object);
        let injector = Injector { settings: self.settings, manifest: self.manifest, config_map: &config_map };
        let path = pointer.trim_start_matches('/').replace('/', ".");
        let outcome = match object.pointer_mut(pointer) {
            _ if !is_object_name(&config_map) => {
                Err(Error::Refused(vec![format!("metadata.name: {config_map} cannot name a ConfigMap; pass --name")]))
            }
            Some(pod) => injector.inject(pod, &path),
            None => Err(Error::Refused(vec![format!("{path}: it is missing")])),
        };
        let titled = |lines: Vec<String>| lines.into_iter().map(|line| format!("{title}: {line}"));
        match outcome {
            Ok(warnings) => self.warnings.extend(titled(warnings)),
            Err(Error::Refused(refusals)) => self.refusals.extend(titled(refusals)),
            Err(error) => return Err(error),
        }
        let is_new = self.made.insert((namespace.clone(), config_map.clone()));
        Ok(is_new.then(|| self.manifest.config_map(&config_map, &namespace)))
    }

    fn place(&self, workload: &Value) -> Place {
        let own = || format!("{}-{}", text(workload, "/kind").to_ascii_lowercase(), own_name(workload));
        let name = self.name.map_or_else(own, str::to_owned);
        (text(workload, "/metadata/namespace").to_owned(), format!("{CONFIG_MAP_PREFIX}{name}"))
    }
}

fn own_name(object: &Value) -> &str {
    match text(object, "/metadata/name") {
        "" => text(object, "/metadata/generateName").trim_end_matches(['-', '.']),
        name => name,
    }
}

fn pod_pointer(object: &Value) -> Option<&'static str> {
    let group = text(object, "/apiVersion").rsplit_once('/').map_or("", |(group, _)| group);
    WORKLOADS.iter().find(|known| (known.0, known.1) == (group, text(object, "/kind"))).map(|known| known.2)
}

/// A key that makes a list of an object whatever its kind, in any case, since Go's JSON decoder may ignore case.
fn stray_items(object: &Value) -> Option<&String> {
    let is_walked = |key: &str| key == "items" && text(object, "/kind") == "List";
    object.as_object()?.keys().find(|key| key.to_uppercase() == "ITEMS" && !is_walked(key))
}

/// The path to a list of containers anywhere in a value.
fn stray_pod(value: &Value) -> Option<String> {
    if list(value, "/containers").iter().any(|container| container.get("image").is_some()) {
        return Some(".containers".to_owned());
    }
    match value {
        Value::Object(entries) => entries.iter().find_map(|(key, value)| Some(format!(".{key}{}", stray_pod(value)?))),
        Value::Array(items) => {
            (0..).zip(items).find_map(|(index, item)| Some(format!("[{index}]{}", stray_pod(item)?)))
        }
        _ => None,
    }
}
