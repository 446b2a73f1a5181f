//! Among several rules: which one is the grant, which one a denial names, and how far a demand for approval reaches.

use outgate_policy::{Policy, Question, Request};

use crate::ask::*;

/// The rule behind the verdict on `line`, or on the connection if that is empty, and the verdict.
fn decide(policy: &Policy, line: &str) -> (String, &'static str) {
    let verdict = if line.is_empty() { connect(policy, "ok.test") } else { send(policy, request(line)) };
    let rule = verdict.map_or_else(|denial| denial.rule, |grant| Some(grant.rule));
    (rule.map_or("none", |rule| policy.rule_label(rule)).to_owned(), word(verdict))
}

/// Checks that the rule with the `winner`'s keys decides, whichever comes first.
#[track_caller]
fn assert_decides(line: &str, verdict: &str, winner: &str, loser: &str) {
    let [winner, loser] =
        [("winner", winner), ("loser", loser)].map(|(id, keys)| format!("{{id: {id}, host: ok.test, {keys}}}"));
    for rules in [format!("{winner}, {loser}"), format!("{loser}, {winner}")] {
        assert_eq!(decide(&allow(&rules), line), ("winner".to_owned(), verdict), "{line} under {rules}");
    }
}

#[test]
fn the_stricter_or_more_specific_rule_is_the_grant() {
    for stricter in ["protocol: tcp", "paths: ['/**']", "limits: {connections: 1}", "require_approval: true"] {
        assert_decides("POST /a", "allow", stricter, "");
    }
    assert_decides("POST /a", "allow", "require_approval: true", "paths: [/a]");
    assert_decides("POST /a", "allow", "", "redirects: pass");
    assert_decides("GET /a", "allow", "methods: [GET]", "limits: {connections: 1}");
    // A connection is not held for approval, so that does not rank its rules.
    assert_decides("", "allow", "limits: {connections: 1}", "require_approval: true");
}

#[test]
fn an_approval_aimed_at_reads_paths_or_a_query_outranks_free_reads() {
    for aim in ["methods: [GET]", "paths: [/a]", "query: {q: '*'}"] {
        assert_decides("GET /a?q=1", "allow", &format!("{aim}, require_approval: true"), "methods: [GET]");
    }
    // Beside a preset, paths only say where the registry lives.
    let publish = "preset: npm, access: publish, paths: ['/**'], require_approval: true";
    assert_decides("GET /left-pad", "allow", "preset: npm", publish);
}

#[test]
fn a_denial_names_the_rule_that_came_nearest() {
    assert_decides("GET /a", "protocol_not_allowed", "protocol: http, ports: [443]", "ports: [80]");
    assert_decides("GET /a", "method_not_allowed", "methods: [PUT]", "protocol: http, ports: [443]");
    assert_decides("GET /a", "path_not_allowed", "paths: [/b]", "methods: [PUT]");
    assert_decides("GET /a", "expired", "expires_at: 2029-01-01", "paths: [/b]");
    assert_decides("GET /a", "port_not_allowed", "ports: [80]", "paths: [/b], expires_at: 2029-01-01");

    let upgrade = Request { upgrade: Some("websocket"), ..request("GET /a") };
    for rules in [
        "{host: ok.test, paths: [/b]}, {host: ok.test, paths: [/a]}",
        "{host: ok.test, paths: [/a]}, {host: ok.test, paths: [/b]}",
    ] {
        assert_eq!(word(send(&allow(rules), upgrade)), "protocol_not_allowed", "{rules}");
    }
}

#[test]
fn a_rule_that_wants_approval_refuses_only_what_might_be_its_own() {
    let strict = "paths: [/admin], require_approval: true";
    assert_decides("POST /ADMIN", "path_not_allowed", strict, "");
    assert_decides("POST /other", "allow", "", strict);
    assert_decides("POST /admin", "allow", "", &format!("{strict}, ports: [8443]"));
    // Nothing is evaded if the grant wants as much, or if the other rule wants nothing.
    assert_decides("POST /ADMIN", "allow", "paths: ['/*'], require_approval: true", strict);
    assert_decides("GET /ADMIN", "allow", "", "methods: [GET], paths: [/admin]");
}

#[test]
fn only_a_rule_that_wants_approval_asks_for_approvers_or_a_pushs_body() {
    for (keys, approvers) in [("", 0), ("require_approval: {approvers: 2}", 2)] {
        let policy = allow(&format!("{{host: ok.test, preset: git, access: publish, {keys}}}"));
        let grant = send(&policy, request("POST /a.git/git-receive-pack")).unwrap();
        assert_eq!((grant.approvers, grant.needs_body), (approvers, approvers > 0));
    }
}

#[test]
fn a_capability_alone_decides_on_its_host_whatever_its_path_looks_like() {
    let capability = "{type: source_control, host: ok.test, repository: acme/docs, actions: [push_branch]}";
    let policy = load(&format!("{}identity: {{capabilities: [{capability}]}}", network("allow: [{host: ok.test}]")));
    assert_all(&policy, "path_not_allowed", &["GET /", "DELETE /acme/docs.git/info/refs"]);
    let elsewhere = target("ok.test:8443");
    assert_eq!(word(policy.judge(&Question::to(&elsewhere), now())), "port_not_allowed");
}
