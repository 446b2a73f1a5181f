//! Answers the API server's admission reviews. Any doubt is a refusal.
//!
//! A pod is reviewed twice. The first stage injects it. The second runs after every other webhook has had its turn, and
//! admits the pod only if injecting it again would change nothing that matters.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::field::{entry, list, name, text};
use crate::names::{self, CONFIG_MAP_PREFIX, INJECT_LABEL, MANIFEST_LABEL};
use crate::pod::{CONTAINER_LISTS, Injector};
use crate::{Error, Manifest, Settings};

/// The fields of our containers that decide what they run, and with what.
const DECISIVE: &[&str] = &[
    "name",
    "image",
    "command",
    "args",
    "env",
    "envFrom",
    "workingDir",
    "volumeDevices",
    "securityContext",
    "restartPolicy",
    "lifecycle",
    "startupProbe",
    "readinessProbe",
    "livenessProbe",
];
/// The API server mounts a token here in every container. The sidecar reads nothing from it.
const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Mutate,
    Validate,
}

pub struct Review {
    uid: String,
    namespace: String,
    change: Change,
    pod: Value,
    before: Value,
}

#[derive(PartialEq)]
enum Change {
    Create,
    /// An ephemeral container for a pod that has the sidecar.
    Debug,
    Update,
}

impl Review {
    pub fn parse(body: &[u8]) -> Result<Self, Error> {
        let unusable = |why: &str| Error::Unusable(format!("expected an AdmissionReview of a pod: {why}"));
        let mut review: Value = serde_json::from_slice(body).map_err(|error| unusable(&error.to_string()))?;
        let request = entry(&mut review, &["request"]);
        let (pod, before) = (entry(request, &["object"]).take(), entry(request, &["oldObject"]).take());
        let (uid, namespace) = (text(request, "/uid").to_owned(), text(request, "/namespace").to_owned());
        if uid.is_empty() || !names::is_object_name(&namespace) || text(&pod, "/kind") != "Pod" {
            return Err(unusable("request.uid, request.namespace or request.object is missing or wrong"));
        }
        let change = match (text(request, "/operation"), text(request, "/subResource")) {
            ("CREATE", "") => Change::Create,
            ("UPDATE", "ephemeralcontainers") if is_injected(&before) => Change::Debug,
            ("UPDATE", _) if before.is_object() => Change::Update,
            _ => return Err(unusable("request.operation must be CREATE, or UPDATE with an oldObject")),
        };
        Ok(Self { uid, namespace, change, pod, before })
    }

    /// The API server's path to the ConfigMap that the answer depends on, if there is one.
    pub fn config_map_path(&self) -> Option<String> {
        let name = self.config_map();
        // Anyone can send a review, and the webhook may read every ConfigMap.
        (self.change != Change::Update && name.starts_with(CONFIG_MAP_PREFIX) && names::is_object_name(&name))
            .then(|| format!("/api/v1/namespaces/{}/configmaps/{name}", self.namespace))
    }

    /// `config_map` is what was found at that path, or why nothing was.
    pub fn answer(&self, stage: Stage, settings: &Settings, config_map: Option<Result<Value, String>>) -> Value {
        let mut response = json!({"uid": self.uid});
        let mut set = |key, value| *entry(&mut response, &[key]) = value;
        let outcome = self.decide(stage, settings, config_map);
        set("allowed", outcome.is_ok().into());
        match outcome {
            Err(error) => set("status", json!({"code": 403, "reason": "Forbidden", "message": error.to_string()})),
            Ok((patch, _)) if patch.is_empty() => {}
            Ok((patch, warnings)) => {
                set("patchType", "JSONPatch".into());
                set("patch", STANDARD.encode(Value::from(patch).to_string()).into());
                set("warnings", warnings.iter().map(|warning| format!("outgate: {warning}")).collect());
            }
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }

    /// The patch, and warnings.
    fn decide(
        &self,
        stage: Stage,
        settings: &Settings,
        found: Option<Result<Value, String>>,
    ) -> Result<(Vec<Value>, Vec<String>), Error> {
        if self.change == Change::Update {
            return refuse_all(self.forbidden_updates());
        }
        let config_map = self.config_map();
        let found = found.unwrap_or_else(|| {
            Err(if config_map.starts_with(CONFIG_MAP_PREFIX) {
                format!("the label {MANIFEST_LABEL} must be a lower-case name")
            } else {
                format!("only those named {CONFIG_MAP_PREFIX}* are manifests")
            })
        });
        let manifest = found.and_then(|found| Manifest::unpack(&found).map_err(|error| error.to_string()));
        let manifest =
            manifest.map_err(|why| Error::Unusable(format!("ConfigMap {}/{config_map}: {why}", self.namespace)))?;
        let injector = Injector { settings, manifest: &manifest, config_map: &config_map };
        let mut pod = self.pod.clone();
        let warnings = if self.change == Change::Debug {
            injector.admit_ephemeral(&mut pod, &self.before)?
        } else {
            let warnings = injector.inject(&mut pod, "")?;
            *entry(&mut pod, &["metadata", "labels", MANIFEST_LABEL]) = self.manifest_name().into();
            warnings
        };
        match stage {
            Stage::Mutate => Ok((patch(&self.pod, &pod), warnings)),
            Stage::Validate => refuse_all(differences(&self.pod, &pod)),
        }
    }

    fn manifest_name(&self) -> &str {
        label(&self.pod, MANIFEST_LABEL).unwrap_or(names::DEFAULT_MANIFEST)
    }

    fn config_map(&self) -> String {
        let mounted = list(&self.before, "/spec/volumes").iter().find(|volume| name(volume) == names::MANIFEST.name);
        let named = || format!("{CONFIG_MAP_PREFIX}{}", self.manifest_name());
        mounted.map_or_else(named, |volume| text(volume, "/configMap/name").to_owned())
    }

    /// Of what can change in a running pod, images would replace the sidecar, and labels would hide the pod from us.
    fn forbidden_updates(&self) -> Vec<String> {
        let mut refusals = Vec::new();
        let containers = list(&self.pod, "/spec/initContainers").iter().zip(list(&self.before, "/spec/initContainers"));
        for (index, (now, before)) in containers.enumerate() {
            if names::is_our_container(name(before)) && now.get("image") != before.get("image") {
                refusals.push(format!("spec.initContainers[{index}].image: outgate's image cannot be changed"));
            }
        }
        for key in [MANIFEST_LABEL, INJECT_LABEL] {
            let now = label(&self.pod, key);
            if now != label(&self.before, key) && (now.is_some() || is_injected(&self.before)) {
                refusals.push(format!("metadata.labels.{key}: it takes effect when a pod is created; replace the pod"));
            }
        }
        refusals
    }
}

/// The pod, for a log. One that a controller creates has only the start of a name so far.
impl fmt::Display for Review {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = ["/metadata/name", "/metadata/generateName"].map(|pointer| text(&self.pod, pointer));
        write!(f, "{}/{}", self.namespace, name.iter().find(|name| !name.is_empty()).unwrap_or(&""))
    }
}

fn refuse_all<T: Default>(refusals: Vec<String>) -> Result<T, Error> {
    if refusals.is_empty() { Ok(T::default()) } else { Err(Error::Refused(refusals)) }
}

fn label<'a>(pod: &'a Value, key: &str) -> Option<&'a str> {
    pod.pointer("/metadata/labels")?.get(key)?.as_str()
}

/// For a stored pod only: its containers' names cannot change.
fn is_injected(pod: &Value) -> bool {
    list(pod, "/spec/initContainers").iter().any(|container| name(container) == names::LOCKDOWN)
}

fn patch(before: &Value, after: &Value) -> Vec<Value> {
    let labels = if before.get("metadata").is_some_and(Value::is_object) { "/metadata/labels" } else { "/metadata" };
    let lists = CONTAINER_LISTS.iter().chain(&["volumes"]).map(|key| format!("/spec/{key}"));
    let changed = lists.chain([labels.to_owned()]).filter(|path| before.pointer(path) != after.pointer(path));
    changed.map(|path| json!({"op": "add", "path": path, "value": after.pointer(&path)})).collect()
}

/// Where the pod that is about to be stored is not the pod that injection makes of it.
fn differences(actual: &Value, wanted: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    for key in CONTAINER_LISTS {
        let pointer = format!("/spec/{key}");
        for (index, wanted) in list(wanted, &pointer).iter().enumerate() {
            let actual = list(actual, &pointer).get(index).unwrap_or(&Value::Null);
            let is_ours = names::is_our_container(name(wanted));
            let fields = if is_ours { DECISIVE } else { &["securityContext"] };
            let changed = fields.iter().copied().filter(|field| actual.get(field) != wanted.get(field));
            let matters = |mount: &&Value| {
                if is_ours { text(mount, "/mountPath") != TOKEN_PATH } else { names::is_our_volume(name(mount)) }
            };
            let [has, wants] =
                [actual, wanted].map(|container| list(container, "/volumeMounts").iter().filter(matters));
            let first = changed.chain(has.ne(wants).then_some("volumeMounts")).next();
            paths.extend(first.map(|field| format!("spec.{key}[{index}].{field}")));
        }
    }
    for wanted in list(wanted, "/spec/volumes").iter().filter(|volume| names::is_our_volume(name(volume))) {
        if list(actual, "/spec/volumes").iter().filter(|volume| name(volume) == name(wanted)).ne([wanted]) {
            paths.push(format!("spec.volumes[{}]", name(wanted)));
        }
    }
    if label(actual, MANIFEST_LABEL) != label(wanted, MANIFEST_LABEL) {
        paths.push(format!("metadata.labels.{MANIFEST_LABEL}"));
    }
    paths.iter().map(|path| format!("{path}: it is not as injection left it; did another webhook change it?")).collect()
}
