//! Warnings, and the admission rules.

use outgate_policy::{Scrutiny, Severity, check};

use crate::ask::*;

fn findings(manifest: &str, scrutiny: Scrutiny, severity: Severity) -> Vec<String> {
    let (policy, findings) =
        check("outgate.yaml".as_ref(), manifest.as_bytes(), &mut |_| unreachable!(), scrutiny, now());
    assert_eq!(policy.is_none(), findings.list.iter().any(|finding| finding.severity == Severity::Error));
    findings.list.into_iter().filter(|finding| finding.severity == severity).map(|finding| finding.message).collect()
}

const ADMITTED: &str = "
version: 1
run: {purpose: p, owner: o, unattended: true, max_duration_seconds: 60}
network: {allow: [{host: ok.test, methods: [GET], reason: r}], deny: [{host: '*.no.test'}]}
resources: {cpu: 500m, memory_mb: 64}
filesystem: {mounts: [{source: repo, target: /workspace, mode: read_write}], writable_paths: [/scratch/tmp]}
";

#[test]
fn each_admission_rule_stands_alone() {
    assert_eq!(findings(ADMITTED, Scrutiny::Admission, Severity::Error), [""; 0]);
    for (from, to, words) in [
        ("purpose: p,", "", "run.purpose"),
        ("owner: o,", "", "run.owner"),
        ("max_duration_seconds: 60", "", "run.expires_at"),
        ("max_duration_seconds: 60", "expires_at: 2029-01-01", "in the future"),
        ("cpu: 500m,", "", "resources.cpu"),
        ("memory_mb: 64", "", "resources.memory_mb"),
        ("reason: r", "", "`reason`"),
        ("host: ok.test", "host: '*.ok.test'", "wildcard"),
        ("[GET]", "[POST]", "approval_reference"),
        ("methods: [GET]", "ports: [443]", "approval_reference"),
        ("methods: [GET]", "preset: npm, access: publish", "approval_reference"),
        ("/scratch/tmp", "/scratchy", "writable /scratchy"),
        ("target: /workspace", "target: /etc", "writable /etc"),
        ("source: repo", "source: /home/../..", "host's root"),
        ("source: repo", "source: /var/run/docker.sock", "Docker socket"),
        ("source: repo", "source: /var/run/", "Docker socket"),
    ] {
        let manifest = ADMITTED.replace(from, to);
        let errors = findings(&manifest, Scrutiny::Admission, Severity::Error);
        assert!(matches!(&errors[..], [only] if only.contains(words)), "{to}: {errors:?}");
        assert_eq!(findings(&manifest, Scrutiny::Validity, Severity::Error), [""; 0]);
    }
    let approved = ADMITTED.replace("[GET]", "[POST]").replace("owner: o", "owner: o, approval_reference: CHG-1");
    assert_eq!(findings(&approved, Scrutiny::Admission, Severity::Error), [""; 0]);
}

#[test]
fn admission_is_listed_beside_other_errors() {
    let errors = findings(&ADMITTED.replace("owner", "onwer"), Scrutiny::Admission, Severity::Error);
    assert_eq!(errors, ["admission needs `run.owner`", "unknown key `onwer` in `run`"]);
}

#[test]
fn a_likely_slip_draws_one_warning() {
    for (keys, words) in [
        ("allow: [{host: storage.googleapis.com}]", "shared storage"),
        ("allow: [{host: s3.eu-west-1.amazonaws.com, methods: [GET]}]", "shared storage"),
        ("allow: [{host: dns.google}]", "resolves names over HTTPS"),
        ("allow: [{host: ok.test, addresses: [0.0.0.0/0]}]", "opens loopback"),
        ("deny: [{host: ok.test, methods: [DELTE]}]", "not a usual method"),
        ("allow: [{host: localhost}]", "does not open"),
        ("allow: [{host: ok.test, ports: [22]}]", "usually carries SSH"),
        ("allow: [{host: ok.test, expires_at: 2029-01-01}]", "expired"),
        ("allow: [{host: a.ok.test}], deny: [{host: '*.ok.test'}]", "deny[0] denies all of it"),
        ("allow: [{host: '*.ok.test'}, {host: a.ok.test, methods: [GET]}]", "holds nothing back"),
        (
            "allow: [{host: ok.test, protocol: tcp}], deny: [{host: ok.test, methods: [PUT]}]",
            "opaque bytes are refused",
        ),
    ] {
        let warnings = findings(&network(keys), Scrutiny::Validity, Severity::Warning);
        assert!(matches!(&warnings[..], [only] if only.contains(words)), "{keys}: {warnings:?}");
    }
    let unused = "{version: 1, identity: {credentials: [{name: a, source: {env: A}, hosts: [ok.test]}]}}";
    assert!(findings(unused, Scrutiny::Validity, Severity::Warning)[0].contains("which no rule allows"));
    let sound =
        "allow: [{host: storage.googleapis.com, paths: ['/ours/**']}, {host: '*.ok.test'}], deny: [{host: a.ok.test}]";
    assert_eq!(findings(&network(sound), Scrutiny::Validity, Severity::Warning), [""; 0]);
}
