//! The command's environment. No credential's source, and none of outgate's own settings, is ever in it.

use std::collections::BTreeMap;
use std::ffi::OsString;

use outgate_policy::{CredentialSource, Environment, Identity};

/// What `environment: allowlist` keeps without being asked: a shell is unusable without them, and they hold no secret.
const BASICS: &[&str] =
    &["PATH", "HOME", "USER", "LOGNAME", "SHELL", "PWD", "TERM", "COLORTERM", "NO_COLOR", "LANG", "LANGUAGE", "TZ"];

/// They name sockets that are hidden, and tools report a missing agent better than an unreachable one.
const SOCKETS: &[&str] = &["SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "TMUX"];

/// Lists of options, in which the user's own are kept. Ours come last, where they win.
const LISTS: &[&str] = &["JAVA_TOOL_OPTIONS", "MAVEN_OPTS"];

pub(super) struct Variables(BTreeMap<OsString, OsString>);

impl Variables {
    /// What the manifest lets through of the caller's variables.
    pub(super) fn inherit(identity: &Identity, caller: impl Iterator<Item = (OsString, OsString)>) -> Self {
        let is_source = |name: &str| {
            let mut sources = identity.credentials.iter().map(|credential| &credential.source);
            sources.any(|source| matches!(source, CredentialSource::Env(source) if source == name))
        };
        let passes = |name: &str| {
            let listed = identity.variables.iter().any(|variable| variable == name);
            let ours = name.starts_with("OUTGATE_");
            let by_default = match identity.environment {
                Some(Environment::Allowlist) => BASICS.contains(&name) || name.starts_with("LC_"),
                Some(Environment::Inherit) | None => !ours && !SOCKETS.contains(&name) && !names_a_proxy(name),
            };
            (listed || by_default) && !is_source(name)
        };
        Self(caller.filter(|(name, _)| passes(&name.to_string_lossy())).collect())
    }

    pub(super) fn set(&mut self, name: &str, value: &str) {
        let slot = self.0.entry(name.into()).or_default();
        if LISTS.contains(&name) && !slot.is_empty() {
            slot.push(" ");
        } else {
            slot.clear();
        }
        slot.push(value);
    }

    pub(super) fn get(&self, name: &str) -> Option<&OsString> {
        self.0.get(&OsString::from(name))
    }

    pub(super) fn into_list(self) -> Vec<(OsString, OsString)> {
        self.0.into_iter().collect()
    }
}

/// A company proxy is out of the command's reach, and its URL may hold a login.
fn names_a_proxy(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let name = name.trim_start_matches("npm_config_").trim_start_matches("yarn_").trim_start_matches("cargo_");
    ["proxy", "http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "grpc_proxy", "pip_proxy"].contains(&name)
}

#[cfg(test)]
mod tests {
    use outgate_policy::Policy;

    use super::*;

    #[test]
    fn a_credentials_source_is_never_passed_on() {
        for environment in ["inherit", "allowlist"] {
            let manifest = format!(
                "{{version: 1, network: {{allow: [{{host: ok.test}}]}}, identity: {{environment: {environment}, \
                 credentials: [{{name: key, source: {{env: LC_KEY}}, variable: KEY, hosts: [ok.test]}}]}}}}"
            );
            let policy = Policy::load("m.yaml".as_ref(), manifest.as_bytes(), &mut |path| std::fs::read(path)).unwrap();
            let caller = ["LC_KEY", "LC_ALL"].map(|name| (name.into(), "x".into()));
            let passed = Variables::inherit(&policy.manifest().identity, caller.into_iter()).into_list();
            assert_eq!(passed, [("LC_ALL".into(), "x".into())]);
        }
    }
}
