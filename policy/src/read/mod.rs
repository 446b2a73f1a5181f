//! Reads a manifest and the files that it extends, parent first, and finds everything wrong with them in one pass.

mod ceiling;
mod fields;
mod hosts;
mod identity;
mod network;
mod report;
mod rule;
mod runtime;
mod text;
mod tree;
mod values;

use std::path::{Component, Path, PathBuf};

use fields::Fields;
use foldhash::HashMap;
pub(crate) use report::{Place, Problem, Report};
pub use text::decode_text;

use crate::bounds::MAX_EXTENDS;
use crate::{Manifest, ReadFile, TaskClass};

/// A manifest being put together.
#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) manifest: Manifest,
    /// Where some keys were last set, for findings that need the whole manifest.
    pub(crate) places: HashMap<&'static str, Place>,
}

/// The manifest is whole only if the report has no errors.
pub(crate) fn manifest(path: &Path, bytes: &[u8], read: &mut ReadFile<'_>) -> (Manifest, Report) {
    let report = Report::default();
    let mut reader = Reader { read, report: &report, draft: Draft::default(), chain: Vec::new() };
    reader.file(path, bytes, "");
    let mut draft = reader.draft;
    ceiling::apply(&mut draft, &report);
    unique_ids(&draft.manifest, &report);
    (draft.manifest, report)
}

struct Reader<'a, 'r> {
    read: &'a mut ReadFile<'r>,
    report: &'a Report,
    draft: Draft,
    /// The files read so far, each extending the next.
    chain: Vec<PathBuf>,
}

impl Reader<'_, '_> {
    fn file(&mut self, path: &Path, bytes: &[u8], origin: &str) {
        self.chain.push(normalised(path));
        self.report.add_digest(bytes);
        let text = decode_text(bytes);
        let file = self.report.add_file(path.display().to_string(), text.clone().unwrap_or_default());
        let text = text.map_err(|cause| (Place::start_of(file), Problem::new(cause)));
        match text.and_then(|text| tree::parse(&text, file, self.report)) {
            Ok(root) => Fields::read(&root, "a manifest", self.report, |top| self.sections(top, path, origin)),
            Err((place, problem)) => self.report.error(place, problem),
        }
    }

    fn sections(&mut self, top: &Fields<'_>, path: &Path, origin: &str) {
        let folder = path.parent().unwrap_or(Path::new(""));
        let version = top.require("version", |text| match text {
            "1" | "1.0" => Ok(1),
            _ => Err(Problem::new(format!("this outgate does not know version {text}"))
                .help("write `version: 1`, or upgrade outgate")),
        });
        let extends = top.get("extends", values::text);
        if let Some(Err(problem)) = extends.as_ref().map(|parent| self.extend(parent, folder)) {
            top.error("extends", problem);
        }
        self.draft.manifest.version = version.unwrap_or_default();
        self.draft.manifest.extends = extends;
        runtime::read(top, &mut self.draft.manifest);
        top.section("network", "`network`", |fields| network::read(fields, &mut self.draft, origin));
        top.section("identity", "`identity`", |fields| identity::read(fields, &mut self.draft, folder));
    }

    fn extend(&mut self, parent: &str, folder: &Path) -> Result<(), Problem> {
        let as_class = values::keyword(TaskClass::ALL)(parent);
        if let Ok(class) = as_class {
            self.draft.manifest.class = Some(class);
            self.draft.manifest.network.mode = class.mode();
            return Ok(());
        }
        let path = folder.join(parent);
        if self.chain.contains(&normalised(&path)) {
            let files: Vec<_> = self.chain.iter().chain([&path]).map(|file| file.display().to_string()).collect();
            return Err(Problem::new(format!("`extends` makes a cycle: {}", files.join(" -> "))));
        }
        if self.chain.len() >= MAX_EXTENDS {
            return Err(Problem::new(format!("`extends` leads through more than {MAX_EXTENDS} files"))
                .help("is there a cycle through a link?"));
        }
        let bytes = (self.read)(&path).map_err(|error| {
            let classes: Vec<&str> = TaskClass::ALL.iter().map(|class| class.as_str()).collect();
            let problem = Problem::new(format!("cannot read {}: {error}", path.display()));
            if parent.contains(['.', '/']) {
                problem
            } else {
                problem.help(format!("for a task class, {}", fields::nearest(parent, &classes)))
            }
        })?;
        self.file(&path, &bytes, &format!("{parent}:"));
        Ok(())
    }
}

/// The path with `.` and `..` worked out, to recognise a file met twice.
fn normalised(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if result.file_name().is_some() => drop(result.pop()),
            _ => result.push(part),
        }
    }
    result
}

fn unique_ids(manifest: &Manifest, report: &Report) {
    let mut lines = HashMap::default();
    for rule in manifest.network.allow.iter().chain(&manifest.network.deny) {
        if let Some(line) = rule.id.as_ref().and_then(|id| lines.insert(id, rule.place.line)) {
            report.error(
                rule.place,
                Problem::new(format!("the rule on line {line} already has the id `{}`", rule.label())),
            );
        }
    }
}
