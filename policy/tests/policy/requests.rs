//! There is no way round a method, path or query rule.

use outgate_policy::Request;

use crate::ask::*;

#[test]
fn stars_stand_for_segments() {
    let policy = allow("{host: ok.test, paths: ['/v1/*/logs', '/files/**', '/**/pkg-*.tgz', '/café']}");
    assert_all(
        &policy,
        "allow",
        &[
            "GET /v1/7/logs",
            "GET /files",
            "GET /files/",
            "GET /files/a/b",
            "GET /pkg-1.tgz",
            "GET /a/pkg-/pkg-2.tgz",
            "GET /caf%C3%A9",
        ],
    );
    assert_all(
        &policy,
        "path_not_allowed",
        &["GET /v1/logs", "GET /v1/7/8/logs", "GET /v1/7/logs/", "GET /filesystem", "GET /FILES/a", "GET /pkg-1.tgz/x"],
    );
}

#[test]
fn methods_and_paths_must_hold_within_one_rule() {
    let policy =
        allow("{host: ok.test, methods: [get], paths: [/read]}, {host: ok.test, methods: [POST], paths: [/write]}");
    assert_all(&policy, "allow", &["GET /read", "POST /write"]);
    assert_all(&policy, "path_not_allowed", &["POST /read", "GET /write"]);
    assert_all(&policy, "method_not_allowed", &["HEAD /read", "get /read"]);
}

const CLIMBS: &[&str] = &[
    "GET /public/../admin",
    "GET /public/%2e%2E/admin",
    "GET /public/..%2fadmin",
    "GET /public/%252e%252e/admin",
    "GET /public/%25252525252e./admin",
    "GET /public/..;/admin",
    "GET /public/..%3b/admin",
    "GET /public/..%20/admin",
    "GET /public/..\\admin",
    "GET /public/..%5cadmin",
    "GET /public/%c0%ae%c0%ae/admin",
    "GET /public/%u002e%u002e/admin",
    "GET /public/..%3f",
    "GET /public/a%00",
    "GET /public/a#b",
    "OPTIONS *",
];

#[test]
fn a_path_that_servers_read_differently_is_refused() {
    let policy = allow("{host: ok.test, paths: ['/public/**']}");
    assert_all(&policy, "path_not_allowed", CLIMBS);
    assert_all(&policy, "path_not_allowed", &["GET /public//a", "GET /public/./a"]);
    assert_all(
        &policy,
        "allow",
        &[
            "GET /public/a..b/.c",
            "GET /public/a%20b",
            "GET /public/100%25",
            "GET /public/a;v=1",
            "GET /public/https%3A%2F%2Fa",
        ],
    );
    assert_all(
        &allow("{host: ok.test, paths: ['/**/*.tgz']}"),
        "path_not_allowed",
        &["GET /admin;.tgz", "GET /admin%3f.tgz", "GET /admin%23.tgz"],
    );
    assert_all(&allow("{host: ok.test}"), "allow", CLIMBS);
}

#[test]
fn an_encoded_slash_passes_unless_decoding_changes_the_verdict() {
    for paths in ["['/**']", "['/*', '/*/*']", "['/@scope%2Fname']"] {
        assert_all(&allow(&format!("{{host: ok.test, paths: {paths}}}")), "allow", &["GET /@scope%2fname"]);
    }
    for paths in ["['/*']", "['/*/*']"] {
        assert_all(&allow(&format!("{{host: ok.test, paths: {paths}}}")), "path_not_allowed", &["GET /@scope%2fname"]);
    }
}

#[test]
fn a_deny_matches_any_reading() {
    let policy = load(&network(
        "allow: [{host: ok.test}], deny: [{host: ok.test, paths: ['/admin/*']}, {host: ok.test, methods: [DELETE]}, {host: ok.test, query: {debug: 'on'}}]",
    ));
    assert_all(&policy, "denied_by_rule", CLIMBS);
    assert_all(
        &policy,
        "denied_by_rule",
        &[
            "GET /ADMIN/a",
            "GET /%61dmin/a",
            "GET /%2561dmin/a",
            "GET //admin//a/",
            "GET /./admin./a",
            "GET /admin;x/a",
            "GET /admin%2fa",
            "GET /admin/a%2fb",
        ],
    );
    assert_all(
        &policy,
        "denied_by_rule",
        &["delete /", "POST /?_method=delete", "GET /?debug=off&debug=on", "GET /?a=1;DEBUG=ON", "GET /?%64ebug[]=on"],
    );
    assert_all(&policy, "allow", &["GET /administrator/a", "POST /public//a", "GET /?debug=off", "GET /?a=debug"]);
}

#[test]
fn an_override_must_be_allowed_too() {
    let policy = allow("{host: ok.test, methods: [GET, POST]}");
    for (overrides, expected) in
        [(&["get"][..], "allow"), (&["DELETE"], "method_not_allowed"), (&["GET", "GET, put"], "method_not_allowed")]
    {
        assert_eq!(
            word(send(
                &policy,
                Request {
                    method_overrides: &overrides.iter().map(|it| it.to_string()).collect::<Vec<_>>(),
                    ..request("POST /")
                }
            )),
            expected
        );
    }
    assert_all(
        &policy,
        "method_not_allowed",
        &["POST /?_method=DELETE", "POST /?%5Fmethod=put", "POST /?a;.METHOD=PUT", "PUT /?_method=GET"],
    );
    assert_all(&policy, "allow", &["POST /?_method=get", "POST /?payment_method=card"]);
}

#[test]
fn every_occurrence_of_a_query_key_must_match() {
    let policy = allow("{host: ok.test, query: {repo: [docs, 'team *']}}");
    assert_all(&policy, "allow", &["GET /?repo=docs", "GET /?page=2&repo=team+a&repo=d%6fcs"]);
    let evasions = [
        "GET /",
        "GET /?REPO=docs",
        "GET /?repo=docs&repo=x",
        "GET /?repo=docs&Repo=x",
        "GET /?repo=docs&a=1;repo=x",
        "GET /?repo=docs&repo[]=x",
        "GET /?repo=docs&repo",
    ];
    assert_all(&policy, "path_not_allowed", &evasions);
}

#[test]
fn a_read_has_no_body_and_no_upgrade() {
    let (open, reads, sockets) = (
        allow("{host: ok.test}"),
        allow("{host: ok.test, methods: [GET]}"),
        allow("{host: ok.test, methods: [GET], websocket: true}"),
    );
    let verdicts = |request| [&open, &reads, &sockets].map(|policy| word(send(policy, request)));
    assert_eq!(
        verdicts(Request { has_body: true, ..request("GET /") }),
        ["allow", "method_not_allowed", "method_not_allowed"]
    );
    assert_eq!(
        verdicts(Request { upgrade: Some("WebSocket"), ..request("GET /") }),
        ["allow", "protocol_not_allowed", "allow"]
    );
    assert_eq!(
        verdicts(Request { upgrade: Some("websocket, h2c"), ..request("GET /") }),
        ["allow", "protocol_not_allowed", "protocol_not_allowed"]
    );
}
