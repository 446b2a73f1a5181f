//! The capability, as the evaluator applies it.

use std::path::Path;

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::{Policy, Push, PushError, Question, Reason, Request, Target, Wire};

const USUAL: &str = "actions: [create_branch, push_branch, create_pull_request], branches: ['agent/*']";
const EVERYTHING: &str = "actions: [create_branch, push_branch, delete_branch, push_tag, create_pull_request, \
                          update_pull_request, comment, merge_pull_request, settings, graphql_mutation]";
const PUSH: &str = "git.test/acme/site.git/git-receive-pack";
const REPO: &str = "api.test/repos/acme/site";

/// A capability, beside rules that would allow everything.
fn policy(keys: &str) -> Policy {
    let text = format!(
        "version: 1\nnetwork:\n  allow: [{{host: api.test}}, {{host: git.test, ports: [22, 443], protocol: tcp}}]\n\
         identity:\n  capabilities:\n    - {{type: source_control, host: git.test, api_host: api.test, \
         repository: acme/site, {keys}}}\n"
    );
    Policy::load(Path::new("test.yaml"), text.as_bytes(), &mut |_| Err(std::io::ErrorKind::NotFound.into())).unwrap()
}

/// How many approvals the request takes.
fn ask(policy: &Policy, method: &str, url: &str, body: impl AsRef<[u8]>) -> Result<u8, Reason> {
    let ((host, path), body) = (url.split_at(url.find('/').unwrap()), body.as_ref());
    let target = Target::parse(host, Some(443)).unwrap();
    let judge = |known| {
        let request = Request { has_body: !body.is_empty(), body: known, ..Request::new(method, path) };
        let question = Question { wire: Some(Wire::Tls), request: Some(request), ..Question::to(&target) };
        policy.judge(&question, Timestamp::UNIX_EPOCH).map_err(|denial| denial.reason)
    };
    // As the proxy does: the body is supplied only when the evaluator asks for it.
    judge(None).and_then(|grant| if grant.needs_body { judge(Some(body)) } else { Ok(grant) }).map(|it| it.approvers)
}

fn packets(lines: &[&str]) -> String {
    lines.iter().map(|line| format!("{:04x}{line}", line.len() + 4)).chain(["0000".into()]).collect()
}

fn update(old: &str, new: &str, name: &str) -> String {
    format!("{} {} {name}", old.repeat(40), new.repeat(40))
}

#[test]
fn each_ref_of_a_push_needs_its_own_action() {
    let (usual, everything) = (policy(USUAL), policy(EVERYTHING));
    let fine = update("0", "a", "refs/heads/agent/x") + "\0 report-status";
    for (second, verdict, with_everything) in [
        (update("a", "b", "refs/heads/agent/y"), Ok(0), true),
        (update("a", "b", "refs/heads/main"), Err(Reason::PathNotAllowed), true),
        (update("a", "b", "refs/heads/agent/y/z"), Err(Reason::PathNotAllowed), true),
        (update("a", "0", "refs/heads/agent/y"), Err(Reason::MethodNotAllowed), true),
        (update("0", "a", "refs/tags/agent/y"), Err(Reason::MethodNotAllowed), true),
        (update("0", "a", "refs/notes/commits"), Err(Reason::PathNotAllowed), false),
        (update("0", "a", "refs/heads/refs/tags/v1"), Err(Reason::PathNotAllowed), false),
        (update("a", "b", "refs/heads/agent/../main"), Err(Reason::MalformedRequest), false),
        (update("a", "b", "refs/heads/agent/y\0push-options"), Err(Reason::MalformedRequest), false),
    ] {
        let body = packets(&[&fine, &second]) + "PACK";
        assert_eq!(ask(&usual, "POST", PUSH, &body), verdict, "{second}");
        assert_eq!(ask(&everything, "POST", PUSH, &body).is_ok(), with_everything, "{second}");
    }
}

#[test]
fn a_new_branch_waits_where_pushes_do_and_the_probe_does_not() {
    let policy = policy(&format!("{USUAL}, require_approval_for: [push_branch], approvers: 2"));
    assert_eq!(ask(&policy, "POST", PUSH, packets(&[&update("0", "a", "refs/heads/agent/x")])), Ok(2));
    assert_eq!(ask(&policy, "POST", PUSH, "0000"), Ok(0));
    assert_eq!(ask(&policy, "POST", PUSH, "0000PACK"), Err(Reason::MalformedRequest));
    assert_eq!(ask(&policy, "GET", "git.test/acme/site/info/refs?service=git-receive-pack", ""), Ok(0));
    let batch = "git.test/acme/site.git/info/lfs/objects/batch";
    assert_eq!(ask(&policy, "POST", batch, r#"{"operation":"upload"}"#), Ok(2));
    assert_eq!(ask(&policy, "POST", batch, r#"{"operation":"download"}"#), Ok(0));
}

#[test]
fn shallow_lines_long_ids_options_and_certificates_are_read() {
    let long = format!("{} {} refs/heads/x\0object-format=sha256 push-options\n", "0".repeat(64), "c".repeat(64));
    let push = packets(&[&format!("shallow {}\n", "d".repeat(64)), &long]) + &packets(&["ci.skip"]);
    let push = Push::parse(push.as_bytes()).unwrap();
    assert_eq!(push.updates[0].to_string(), format!("create refs/heads/x at {}", "c".repeat(64)));
    assert_eq!(push.options, ["ci.skip"]);

    let main = update("a", "b", "refs/heads/main") + "\n";
    let signed = |signature: &str| {
        let head = ["push-cert\0atomic", "certificate version 0.1\n", "pusher K 1 +0000\n", "\n", &main];
        let tail = ["-----BEGIN SSH SIGNATURE-----\n", signature, "-----END SSH SIGNATURE-----\n", "push-cert-end\n"];
        packets(&[&head[..], &tail].concat())
    };
    assert_eq!(Push::parse(signed("AAAA\n").as_bytes()).unwrap().updates[0].name, "refs/heads/main");
    assert_eq!(ask(&policy(USUAL), "POST", PUSH, signed("AAAA\n")), Err(Reason::PathNotAllowed));
    for hidden in [main.clone(), format!("AAAA\n{main}")] {
        assert!(matches!(Push::parse(signed(&hidden).as_bytes()), Err(PushError::Malformed(_))));
    }
}

#[test]
fn a_push_option_is_a_setting_unless_it_only_proposes() {
    let with = |option| packets(&[&(update("a", "b", "refs/heads/agent/x") + "\0push-options")]) + &packets(&[option]);
    assert_eq!(ask(&policy(USUAL), "POST", PUSH, with("merge_request.create")), Ok(0));
    for option in ["merge_request.auto_merge", "repo.private=false"] {
        assert_eq!(ask(&policy(USUAL), "POST", PUSH, with(option)), Err(Reason::MethodNotAllowed));
    }
}

#[test]
fn no_other_rule_widens_it() {
    let policy = policy(EVERYTHING);
    for url in [
        "git.test/acme/other.git/info/refs?service=git-upload-pack",
        "git.test/acme/site.wiki.git/info/refs?service=git-upload-pack",
        "git.test/acme/site/nested.git/info/refs?service=git-upload-pack",
        "git.test/acme/site/../other/info/refs?service=git-upload-pack",
        "api.test/repos/acme/site-private",
        "api.test/repos/acme/site/%2e%2e/other",
        "api.test/repos/acme/site/compare/main...evil:site:main",
        "api.test/repositories/42/pulls",
        "api.test/user/repos",
    ] {
        assert_eq!(ask(&policy, "GET", url, ""), Err(Reason::PathNotAllowed), "{url}");
    }
    for (target, reason) in [("git.test:22", Reason::PortNotAllowed), ("git.test:443", Reason::ProtocolNotAllowed)] {
        let target = Target::parse(target, None).unwrap();
        let question = Question { wire: Some(Wire::Opaque), ..Question::to(&target) };
        assert_eq!(policy.judge(&question, Timestamp::UNIX_EPOCH).unwrap_err().reason, reason);
    }
    assert_eq!(ask(&policy, "GET", "git.test/ACME/Site/info/refs?service=git-upload-pack", ""), Ok(0));
}

#[test]
fn each_rest_write_needs_its_action() {
    for (action, method, path, body) in [
        ("create_branch", "POST", "/git/refs", r#"{"ref":"refs/heads/x","sha":"a"}"#),
        ("push_tag", "POST", "/git/refs", r#"{"ref":"refs/tags/x","sha":"a"}"#),
        ("push_branch", "PATCH", "/git/refs/heads%2Fx", r#"{"sha":"a"}"#),
        ("push_branch", "PUT", "/contents/a/b.md", r#"{"content":""}"#),
        ("push_branch", "POST", "/git/blobs", "{}"),
        ("delete_branch", "DELETE", "/git/refs/heads/x", ""),
        ("create_pull_request", "POST", "/pulls", r#"{"head":"acme:x","base":"main"}"#),
        ("update_pull_request", "PATCH", "/pulls/7", "{}"),
        ("comment", "POST", "/issues/7/comments", "{}"),
        ("comment", "POST", "/pulls/7/reviews", r#"{"event":"COMMENT"}"#),
        ("merge_pull_request", "POST", "/pulls/7/reviews", r#"{"event":"APPROVE"}"#),
        ("merge_pull_request", "PUT", "/pulls/7/merge", ""),
        ("settings", "PATCH", "", "{}"),
        ("settings", "DELETE", "/branches/main/protection", ""),
        ("settings", "GET", "/actions/variables", ""),
        ("settings", "GET", "/actions/organization-variables", ""),
        ("settings", "GET", "/%48ooks", ""),
    ] {
        for listed in crate::Action::ALL {
            let verdict = ask(&policy(&format!("actions: [{listed}]")), method, &format!("{REPO}{path}"), body);
            assert_eq!(verdict.is_ok(), listed.as_str() == action, "{method} {path} under {listed}");
        }
    }
    for (method, path) in [("DELETE", ""), ("POST", "/transfer"), ("POST", "/branches/x/protection/rename")] {
        assert!(ask(&policy(EVERYTHING), method, &format!("{REPO}{path}"), "").is_err(), "{method} {path}");
    }
}

#[test]
fn a_rest_call_that_could_be_read_two_ways_is_refused() {
    let policy = policy(USUAL);
    let fine = r#"{"ref":"refs/heads/agent/x"}"#;
    assert_eq!(ask(&policy, "POST", &format!("{REPO}/git/refs"), fine), Ok(0));
    for (method, path, body) in [
        ("POST", "/git/refs", r#"{"ref":"refs/heads/main","ref":"refs/heads/agent/x"}"#),
        ("POST", "/git/refs", r#"{"r\u0065f":"refs/heads/main","ref":"refs/heads/agent/x"}"#),
        ("POST", "/git/refs", r#"{"ref":"refs/heads/agent/x","REF":"refs/heads/main"}"#),
        ("POST", "/git/refs", r#"{"ref":"refs/heads/agent/x"}{"ref":"refs/heads/main"}"#),
        ("POST", "/git/refs?ref=refs/heads/main", fine),
        ("GET", "/git/refs/heads/main?_method=DELETE", ""),
        ("PATCH", "/git/refs/heads/agent/x", r#"{"ref":"heads/main"}"#),
        ("PATCH", "/git/refs/heads/agent/x%252Fy", "{}"),
        ("PUT", "/contents/a", "{}"),
        ("POST", "/pulls", r#"{"head":"evil:agent/x"}"#),
        ("POST", "/pulls", r#"{"head":"agent/x","head_repo":"acme/fork"}"#),
        ("POST", "/pulls", r#"{"head":"main"}"#),
    ] {
        assert!(ask(&policy, method, &format!("{REPO}{path}"), body).is_err(), "{method} {path} {body}");
    }
}

#[test]
fn graphql_reads_only_the_repository_and_mutates_only_when_listed() {
    let call = |keys: &str, query: &str| {
        let body = json!({"query": query, "variables": {"o": "acme", "n": "site", "other": "vault"}});
        ask(&policy(keys), "POST", "api.test/graphql", body.to_string())
    };
    for query in [
        "fragment r on Repository { id owner { login } defaultBranchRef { name } }\r\n\
         query Q($o: String!, $n: String!) { viewer { login } a: repository(owner: $o, name: $n) { ...r parent { ...r } } }",
        r#"{ repository(name: "site", owner: "acme") { pullRequests(first: 3, after: "} mutation {") { nodes { title } } } }"#,
        // The links that `gh pr view` and `gh issue view` follow.
        "{ repository(owner: $o, name: $n) { pullRequest(number: 1) { body projectCards { nodes { project { name } } } \
         reviewRequests { nodes { requestedReviewer { ... on Team { organization { login } } } } } } } }",
        "{ repository(owner: $o, name: $n) { issue(number: 1) { issueType { name } subIssuesSummary { total } \
         parent { title repository { nameWithOwner } } blockedBy { nodes { title repository { nameWithOwner } } } } } }",
        "# mutation { x }\n{ ...f } fragment f on Query { __typename ...f }",
    ] {
        assert_eq!(call(USUAL, query), Ok(0), "{query}");
    }
    for query in [
        "{ repository(owner: $o, name: $other) { id } }",
        "{ repository(owner: $o, name: $n, name: $other) { id } }",
        r#"query($x: String = "vault") { repository(owner: $o, name: $x) { id } }"#,
        "{ repository: node(id: 1) { id } }",
        "{ ... on Query { search(query: $o) { nodes { id } } } }",
        "{ viewer { organization(login: $other) { name } } }",
        "{ viewer { repositories { nodes { name } } } }",
        "{ repository(owner: $o, name: $n) { ...f } } fragment f on R { owner { repository(name: $other) { id } } }",
        "{ repository(owner: $o, name: $n) { parent { object(expression: $o) { id } } } }",
        "{ repository(owner: $o, name: $n) { tempCloneToken } }",
        "{ repository(owner: $o, name: $n) { issue(number: 1) { parent { body } } } }",
        "{ repository(owner: $o, name: $n) { ref { associatedPullRequests { nodes { baseRef { name } } } } } }",
        "{ __typename } #\rmutation { x }",
        "subscription { x }",
    ] {
        assert!(call(EVERYTHING, query).is_err(), "{query}");
    }
    for query in
        ["mutation{x}", "# query\n,mutation M { ...f } fragment f on M { x }", "query A{__typename} mutation B{x}"]
    {
        assert_eq!((call(USUAL, query), call(EVERYTHING, query)), (Err(Reason::MethodNotAllowed), Ok(0)), "{query}");
    }
    for body in [r#"[{"query":"mutation{x}"}]"#, r#"{"query":"{__typename}","id":"stored"}"#] {
        assert_eq!(ask(&policy(USUAL), "POST", "api.test/graphql", body), Err(Reason::MalformedRequest));
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

    /// The proxy stops reading at the first answer, so later bytes must not be able to change it.
    #[test]
    fn a_push_reads_the_same_however_much_of_it_has_arrived(place in 0_usize..230, byte: u8) {
        let first = update("a", "b", "refs/heads/x") + "\0push-options";
        let mut body = (packets(&[&first, &update("0", "a", "refs/tags/y")]) + &packets(&["o"]) + "PACK").into_bytes();
        body.get_mut(place).into_iter().for_each(|old| *old = byte);
        for end in 0..body.len() {
            let early = Push::parse(&body[..end]);
            prop_assert!(early == Err(PushError::Incomplete) || early == Push::parse(&body));
        }
    }
}
