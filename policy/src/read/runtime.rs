//! Reads the sections that describe the run and its sandbox, over what a parent file set.

use super::Draft;
use super::fields::Fields;
use super::values::{self, absolute_path, boolean, keyword, number, seconds, text};
use crate::bounds::MAX_SECONDS;
use crate::{Manifest, Mount, MountMode};

pub(super) fn read(top: &Fields<'_>, Draft { manifest, places, mount_places, .. }: &mut Draft) {
    let Manifest { run, resources, filesystem, artifacts, cleanup, .. } = manifest;
    places.extend(
        ["run", "resources", "filesystem"].into_iter().filter(|key| top.has(key)).map(|key| (key, top.place_of(key))),
    );
    top.section("run", "`run`", |fields| {
        fields.set("purpose", &mut run.purpose, text);
        fields.set("owner", &mut run.owner, text);
        fields.set("unattended", &mut run.unattended, boolean);
        fields.set("max_duration_seconds", &mut run.max_duration_seconds, seconds);
        fields.set("expires_at", &mut run.expires_at, values::time);
        fields.set("lease_seconds", &mut run.lease_seconds, seconds);
        fields.set("approval_reference", &mut run.approval_reference, text);
    });
    top.section("resources", "`resources`", |fields| {
        fields.set("cpu", &mut resources.cpu, values::cores);
        fields.set("memory_mb", &mut resources.memory_mb, number::<u64>(1, u32::MAX.into()));
    });
    top.section("filesystem", "`filesystem`", |fields| {
        filesystem.mounts.extend(fields.sections("mounts", "a mount", |fields| {
            let (source, target) = (fields.require("source", text), fields.require("target", absolute_path));
            let mode = fields.get("mode", keyword(MountMode::ALL)).unwrap_or_default();
            let mount = Mount { source: source?, target: target?, mode };
            mount_places.push(fields.place);
            Some(mount)
        }));
        let writable = fields.list("writable_paths", absolute_path);
        if fields.has("writable_paths") {
            places.insert("writable_paths", fields.place_of("writable_paths"));
            filesystem.writable_paths.get_or_insert_default().extend(writable);
        }
        filesystem.forbidden_paths.extend(fields.list("forbidden_paths", absolute_path));
    });
    top.section("artifacts", "`artifacts`", |fields| {
        artifacts.collect.extend(fields.list("collect", text));
        artifacts.redact.extend(fields.list("redact", values::regex));
    });
    top.section("cleanup", "`cleanup`", |fields| {
        fields.set("delete_workspace", &mut cleanup.delete_workspace, boolean);
        fields.set("retain_artifacts_hours", &mut cleanup.retain_artifacts_hours, number::<u64>(0, MAX_SECONDS / 3600));
    });
}
