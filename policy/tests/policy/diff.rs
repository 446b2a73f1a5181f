//! `diff` never misses a widening, and does not cry wolf at a rewording.

use outgate_policy::{Diff, Handling, Policy, Question, Request, diff};
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::Value;

use crate::ask::*;
use crate::generate::{self, EXPIRY, for_all};

/// A manifest, and the same after one small edit: a rule added or removed, or one of its keys changed.
fn edited_manifests() -> impl Strategy<Value = (Value, Value)> {
    let donors = (generate::rule(false, true), generate::rule(true, true));
    (generate::manifest(true), donors, 0..4, 0..6, any::<[Index; 2]>()).prop_map(
        |(old, donors, list, edit, [which, key])| {
            let mut new = old.clone();
            let (list, donor) = if list == 0 { ("deny", donors.1) } else { ("allow", donors.0) };
            let rules = new["network"][list].as_array_mut().unwrap();
            if edit == 0 || rules.is_empty() {
                rules.push(donor);
                return (old, new);
            }
            let index = which.index(rules.len());
            let mut rule =
                if edit == 1 { rules[index].clone() } else { rules.remove(index) }.as_object().unwrap().clone();
            let (name, value) = *key.get(&donor.as_object().unwrap().iter().collect::<Vec<_>>());
            rule.insert(name.clone(), value.clone());
            rules.extend((edit != 2).then(|| generate::valid(rule)));
            (old, new)
        },
    )
}

/// A question that `new` lets through more freely than `old` does.
fn widening(old: &Policy, new: &Policy) -> Option<String> {
    let paths = ["/a", "/a/b?k=v", "/c/bc?k=w", "/a//b", "/A/c/b", "/a/git-upload-pack", "/a/git-receive-pack"];
    let mut requests = generate::requests(&paths);
    requests.extend(["websocket", "h2c"].map(|upgrade| Request { upgrade: Some(upgrade), ..request("GET /a/b") }));
    for (host, when) in generate::hosts().iter().flat_map(|host| [(host, now()), (host, time(EXPIRY))]) {
        let connections =
            generate::connections(host).into_iter().filter(|connection| new.judge(connection, when).is_ok());
        let questions = connections.flat_map(|connection| generate::continued(connection, &requests));
        for question in questions.chain([Question { record_type: Some(16), ..Question::new(host) }]) {
            let is_wider = match (old.judge(&question, when), new.judge(&question, when)) {
                (_, Err(_)) => false,
                (Err(_), Ok(_)) => true,
                (Ok(before), Ok(after)) => {
                    let (was, is) = (old.rule(before.rule), new.rule(after.rule));
                    let is_blinded = before.handling == Handling::Inspect && after.handling != Handling::Inspect;
                    let is_freed = is.require_approval < was.require_approval
                        || (is.require_approval == was.require_approval
                            && is.limits.connections < was.limits.connections);
                    question.request.is_some() && (is_blinded || is_freed)
                }
            };
            if is_wider {
                return Some(format!("{question:?} at {when}"));
            }
        }
    }
    None
}

#[test]
fn it_never_misses_a_widening() {
    for_all(600, edited_manifests(), |(one, other)| {
        let (first, second) = (load(&one.to_string()), load(&other.to_string()));
        let Diff { widened, narrowed } = diff(&first, &second, now());
        for (changes, old, new) in [(widened, &first, &second), (narrowed, &second, &first)] {
            if changes.is_empty() {
                assert_eq!(widening(old, new), None, "\n{one}\n{other}");
            }
        }
    });
}

#[test]
fn reordering_changes_nothing() {
    for_all(300, generate::manifest(true), |mut manifest| {
        let old = load(&manifest.to_string());
        manifest["network"]["allow"].as_array_mut().unwrap().reverse();
        let diff = diff(&old, &load(&manifest.to_string()), now());
        assert!(diff.widened.is_empty() && diff.narrowed.is_empty(), "{diff:?}");
    });
}

fn between(old: &str, new: &str) -> Diff {
    diff(&load(old), &load(new), now())
}

#[test]
fn rules_may_be_split_joined_and_reworded() {
    for (old, new) in [
        (
            "{host: a.test, ports: ['80-90']}",
            "{host: A.test., ports: ['80-84'], reason: r}, {host: a.test, ports: ['85-90']}",
        ),
        (
            "{host: a.test, methods: [PUT, POST], paths: [/a, /b]}",
            "{host: a.test, methods: [PUT], paths: [/b, /a]}, {host: a.test, methods: [POST], paths: [/a, /b]}",
        ),
        ("{host: a.test}", "{host: a.test, protocol: https}, {host: a.test, protocol: http, ports: [443]}"),
        ("{host: '**.a.test'}", "{host: '**.a.test'}, {host: '*.b.a.test'}, {host: old.test, expires_at: 2029-01-01}"),
    ] {
        let diff = between(&network(&format!("allow: [{old}]")), &network(&format!("allow: [{new}]")));
        assert!(diff.widened.is_empty() && diff.narrowed.is_empty(), "{new}: {diff:?}");
    }
}

#[test]
fn a_widening_comes_with_an_example_and_its_reverse_only_narrows() {
    for (old, new, example) in [
        (
            "allow: [{host: a.test, preset: maven, paths: ['/**']}]",
            "allow: [{host: a.test, preset: maven}]",
            "/any//path",
        ),
        ("allow: []", "allow: [{host: a.test}]", "GET https://a.test/"),
        ("allow: [{host: '*.a.test'}]", "allow: [{host: '**.a.test'}]", "GET https://any.name.a.test/"),
        (
            "allow: [{host: a.test, ports: ['80-85']}]",
            "allow: [{host: a.test, ports: ['80-90']}]",
            "GET https://a.test:86/",
        ),
        ("allow: [{host: a.test}]", "allow: [{host: a.test, protocol: tcp}]", "tcp://a.test:443"),
        ("allow: [{host: a.test, methods: [GET]}]", "allow: [{host: a.test}]", "POST https://a.test/"),
        (
            "allow: [{host: a.test, paths: ['/v1/*']}]",
            "allow: [{host: a.test, paths: ['/v1/**']}]",
            "GET https://a.test/v1",
        ),
        (
            "allow: [{host: a.test, query: {k: v}}]",
            "allow: [{host: a.test, query: {k: '*'}}]",
            "GET https://a.test/?k=any",
        ),
        (
            "allow: [{host: a.test, methods: [GET]}]",
            "allow: [{host: a.test, methods: [GET], websocket: true}]",
            "GET wss://a.test/",
        ),
        (
            "allow: [{host: a.test, preset: npm}]",
            "allow: [{host: a.test, preset: npm, access: publish}]",
            "PUT https://a.test/any",
        ),
        ("allow: [{host: a.test}]", "allow: [{host: a.test, addresses: [10.0.0.0/8]}]", "resolving to 10.0.0.1"),
        ("allow: [{host: a.test}]", "allow: [{host: a.test, dns_types: [TXT]}]", "DNS TXT a.test"),
        (
            "allow: [{host: 169.254.0.0/16}]",
            "allow: [{host: 169.254.0.0/16}, {host: 169.254.169.254}]",
            "https://169.254.169.254/",
        ),
        ("allow: [{host: a.test, expires_at: 2031-01-01}]", "allow: [{host: a.test}]", "at 2031-01-01T00:00:00Z"),
        (
            "allow: [{host: '*.a.test'}], deny: [{host: b.a.test}]",
            "allow: [{host: '*.a.test'}]",
            "GET https://b.a.test/",
        ),
        (
            "allow: [{host: a.test}], deny: [{host: a.test, methods: [PUT]}]",
            "allow: [{host: a.test}]",
            "PUT https://a.test/",
        ),
        ("allow: [{host: a.test}]", "allow: [{host: a.test}], block_private_ranges: false", "resolving to 10.0.0.1"),
    ] {
        let (old, new) = (network(old), network(new));
        let shown: Vec<String> =
            between(&old, &new).widened.iter().flat_map(|change| &change.example).map(ToString::to_string).collect();
        assert!(matches!(&shown[..], [only] if only.ends_with(example)), "{new}: {shown:?}");
        let reverse = between(&new, &old);
        assert!(reverse.widened.is_empty() && !reverse.narrowed.is_empty(), "{new}: {reverse:?}");
    }
}

#[test]
fn what_no_request_shows_is_reported_too() {
    let old = include_str!("../fixtures/version-1.yaml").replace("unattended: true", "").replace("inspect: true", "");
    let lock = |versions: &str| {
        format!(r#"{{"lockfileVersion": 3, "packages": {{"node_modules/a": {{"version": "{versions}"}}}}}}"#)
    };
    let policy = |text: &str, version| load_with(text, &[("package-lock.json", &lock(version))]).unwrap();
    let summaries = |new: &Policy| -> Vec<String> {
        diff(&policy(&old, "1.0.0"), new, now())
            .widened
            .iter()
            .map(|change| format!("{} {}", change.subject, change.summary))
            .collect()
    };
    assert_eq!(summaries(&policy(&old, "1.0.0")), [""; 0]);
    assert!(summaries(&policy(&old, "1.0.1"))[0].ends_with("such as a 1.0.1"));
    for (from, to, words) in [
        ("max_duration_seconds: 900", "max_duration_seconds: 901", "changes from 900 to 901"),
        ("expires_at: 2031-01-01T00:00:00Z", "", "run.expires_at changes"),
        ("upload_bytes: 50MB,", "", "upload_bytes changes from 50000000 to none"),
        ("{connections: 4}", "{connections: 5}", "builds now allows"),
        ("{approvers: 2}", "true", "builds now allows"),
        ("data: [internal]", "data: [internal, secret]", "builds now allows"),
        (", lockfile: package-lock.json", "", "allow[1] now allows"),
        ("strip_headers: [Cookie]", "", "no longer strips cookie"),
        ("scan_secrets: true", "", "scan_secrets changes from true to false"),
        ("class: customer", "class: public", "no longer looks for `customer-id`"),
        ("hosts: [api.example.com]", "hosts: [api.example.com, b.test]", "now lends the variable REAL_KEY to b.test"),
        ("env: REAL_KEY", "env: ADMIN_KEY", "now lends the variable ADMIN_KEY"),
        ("query_parameter: key", "query_parameter: key, allow_foreign: true", "no longer keeps other credentials"),
        ("actions: [create_branch,", "actions: [settings, create_branch,", "now grants fetch, settings"),
        ("require_approval_for: [push_branch,", "require_approval_for: [", "now grants"),
        ("branches: [\"agent/*\"]", "", "now grants"),
        ("environment: allowlist", "environment: inherit", "from allowlist to inherit"),
        ("10.244.0.0/16", "10.0.0.0/8", "now accepts clients in 10.0.0.0/8"),
        ("mode: read_only", "mode: read_write", "now mounts repo for writing"),
        ("[/home, ", "[", "no longer hides /home"),
    ] {
        let found = summaries(&policy(&old.replace(from, to), "1.0.0"));
        assert!(matches!(&found[..], [only] if only.contains(words)), "{from}: {found:?}");
    }
}

#[test]
fn dropping_one_way_to_know_a_client_admits_nobody_new() {
    let known_by = |keys: &str| load(&format!("version: 1\nidentity: {{clients: {{{keys}}}}}"));
    let both = known_by("certificate_names: [a.test], sources: [10.0.0.0/8]");
    assert!(diff(&both, &known_by("sources: [10.0.0.0/8]"), now()).widened.is_empty());
    assert_eq!(diff(&both, &known_by(""), now()).widened.len(), 1);
}

#[test]
fn a_capability_that_restrained_another_is_missed() {
    let manifest = |capabilities: &[&str]| {
        let each = capabilities.iter().map(|keys| format!("{{type: source_control, repository: a/b, {keys}}}"));
        let credential = "{name: k, source: {env: K}, hosts: [github.com, api.github.com]}";
        let list = each.collect::<Vec<_>>().join(", ");
        format!("version: 1\nidentity: {{credentials: [{credential}], capabilities: [{list}]}}")
    };
    let widened = |old: &[&str], new: &[&str]| -> Vec<String> {
        between(&manifest(old), &manifest(new)).widened.iter().map(|change| change.summary.clone()).collect()
    };
    let (free, apart) = ("actions: [push_branch]", "actions: [push_branch], branches: ['agent/*']");
    let held = "actions: [push_branch], require_approval_for: [push_branch], approvers: 2, branches: [main, next]";

    assert_eq!(widened(&[free, held], &[free]), ["no longer holds push_branch on a/b for approval"]);
    for weaker in [held.replace("2", "1"), held.replace(", next", ""), format!("{held}, expires_after_seconds: 9")] {
        assert_eq!(widened(&[free, held], &[free, &weaker]).len(), 1, "{weaker}");
    }
    assert_eq!(widened(&[free, "actions: [], credential: k"], &[free]), ["no longer confines k to a/b"]);
    for (old, new) in [(&[free, held][..], &[held, free][..]), (&[free, held], &[held]), (&[apart, held], &[apart])] {
        assert_eq!(widened(old, new), [""; 0]);
    }
}
