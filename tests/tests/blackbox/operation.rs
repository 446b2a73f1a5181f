//! Starting, watching and stopping `serve`.

use hickory_proto::rr::RecordType;
use outgate_tests::{Journal, Lab, Launch, Request, Response, Wire, allow, eventually, json};
use rustix::process::Signal;

#[test]
fn a_manifest_that_cannot_be_enforced_as_written_stops_start_up() {
    let cases = [
        ("version: 1\nnetwork:\n  alow: [{host: ok.test}]\n", "alow"),
        ("version: 1\nnetwork:\n  allow: [{host: ok.test, method: [GET]}]\n", "method"),
        ("version: 1\nnetwork:\n  default: allow\n", "default"),
        ("version: 1\nnetwork:\n  allow: [{host: '*'}]\n", "*"),
        ("version: 2\n", "version"),
        ("", "outgate.yaml"),
    ];
    let lab = Lab::new();
    for (manifest, culprit) in cases {
        let refusal = lab.launch(manifest).refused();
        assert!(refusal.stderr.contains(culprit) && refusal.stdout.is_empty(), "{refusal:?}");
    }
    assert!(lab.launch("").flag("--manifest", "missing.yaml").refused().exits(2).stderr.contains("missing.yaml"));
}

#[test]
fn it_says_which_sections_it_leaves_to_others() {
    let lab = Lab::new();

    let outgate = lab.serve("version: 1\nresources: {cpu: 2}\ncleanup: {delete_workspace: true}\n");

    assert!(outgate.said("resources").contains("cleanup"));
}

#[test]
fn a_port_in_use_stops_start_up_and_is_named() {
    let lab = Lab::new();
    let first = lab.serve("version: 1\n");

    for (flag, listener) in [("--listen", "proxy"), ("--dns-listen", "dns"), ("--admin-listen", "admin")] {
        let address = first.address(listener).to_string();
        let refusal = lab.launch("version: 1\n").flag(flag, &address).refused().exits(2);
        assert!(refusal.stderr.contains(&address), "{refusal:?}");
    }
}

#[test]
fn it_refuses_to_be_its_own_resolver() {
    let lab = Lab::new();
    // Held at 127.0.0.1 by the mock, so free at 127.0.0.2.
    let address = format!("127.0.0.2:{}", lab.resolver.address.port());

    let refusal = lab.launch("version: 1\n").flag("--dns-listen", &address).flag("--resolver", &address).refused();

    assert!(refusal.stderr.contains("resolver"), "{refusal:?}");
}

#[test]
fn variables_stand_in_for_flags_and_the_manifest_has_a_default_name() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    lab.write("outgate.yaml", allow(&[origin.rule("")]));
    let outgate = Launch::new(&lab)
        .without("--listen")
        .without("--resolver")
        .env("OUTGATE_LISTEN", "127.0.0.2:0,127.0.0.3:0")
        .env("OUTGATE_RESOLVER", lab.resolver.address.to_string())
        .env("OUTGATE_RUN_ID", "from_the_environment")
        .flag("--dns-listen", "off")
        .flag("--admin-listen", "off")
        .start();

    let ready = outgate.said("outgate: ready ");
    let listeners: Vec<_> = ready.split([' ', ',', '=']).filter_map(|word| word.parse().ok()).collect();
    assert_eq!(listeners.len(), 2, "{ready}");
    for address in listeners {
        Wire::dial(address).ask(origin.get("/")).assert_status(200);
    }
    outgate.event(json!({"kind": "request", "run_id": "from_the_environment"}));
}

#[test]
fn the_admin_port_only_tells() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("")]));
    let admin = || Wire::dial(outgate.address("admin"));

    for path in ["/healthz", "/readyz", "/metrics"] {
        outgate.admin(path).assert_status(200);
        admin().ask(Request::new("POST", &format!("http://admin{path}")).origin_form()).assert_status(405);
    }
    outgate.admin("/denials").assert_status(404);
    admin().ask(origin.get("/")).assert_status(404);
    assert_ne!(admin().connect(&origin.authority()).status, 200);
    origin.assert_untouched();
}

#[test]
fn metrics_count_decisions_and_a_client_cannot_grow_them() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("methods: [GET]")]));
    let traffic = |number: u16| {
        outgate.ask(origin.get(&format!("/{number}")));
        outgate.ask(origin.request(&format!("M{number}"), "/"));
        outgate.client().connect(&format!("host{number}.test:{}", number + 1));
        outgate.look_up(&format!("host{number}.test"), RecordType::from(number + 1000));
    };
    let series = || -> Vec<String> {
        let page = outgate.admin("/metrics").text();
        page.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap().0.into()).collect()
    };

    traffic(0);
    let before = series();
    (1..20).for_each(traffic);

    assert_eq!(series(), before);
    assert!(before.iter().all(|name| name.starts_with("outgate_")), "{before:?}");
    eventually("all are counted", || outgate.metric("outgate_decisions_total", &[("decision", "allow")]) == 20.0);
    assert_eq!(outgate.metric("outgate_decisions_total", &[("via", "dns"), ("decision", "deny")]), 20.0);
    assert_eq!(outgate.metric("outgate_denials_total", &[("reason", "host_not_allowed")]), 40.0);
    assert_eq!(outgate.metric("outgate_denials_total", &[("reason", "method_not_allowed")]), 20.0);
}

#[test]
fn sigterm_lets_work_in_flight_finish_and_flushes_its_events() {
    let lab = Lab::new();
    let (slow, raw) = (lab.http("slow.test"), lab.echo("raw.test"));
    let release = Journal::default();
    let released = release.clone();
    slow.on(move |_| released.find("the release", |_: &Response| true));
    let manifest = allow(&[slow.rule(""), raw.rule("protocol: tcp")]);
    let mut outgate = lab.launch(&manifest).flag("--drain-timeout", "600").start();
    let (mut waiting, mut tunnel, mut idle) = (outgate.client(), outgate.tunnel(&raw), outgate.client());
    idle.ask(Request::get("http://no.test/"));
    waiting.begin(slow.get("/")).unwrap();
    slow.requests.find("the request", |_| true);

    outgate.signal(Signal::TERM);
    eventually("it is no longer ready", || outgate.admin("/readyz").status == 503);
    tunnel.send("still here").expect("still here");
    release.push(Response::ok("finished"));
    assert_eq!(waiting.response().text(), "finished");
    drop((tunnel, waiting));

    assert_eq!(outgate.wait(), Some(0));
    idle.assert_closed();
    assert_eq!(outgate.count(json!({"kind": "request", "host": "slow.test", "status": 200})), 1);
    assert_eq!(outgate.count(json!({"kind": "close", "host": "raw.test", "bytes_up": 10})), 1);
    assert_eq!(outgate.events.all().last().unwrap()["kind"], "lifecycle");
}

#[test]
fn a_tunnel_that_never_ends_does_not_hold_up_the_exit_or_lose_its_record() {
    let lab = Lab::new();
    let raw = lab.echo("raw.test");
    let mut outgate = lab.serve(&allow(&[raw.rule("protocol: tcp")]));
    let mut tunnel = outgate.tunnel(&raw);
    tunnel.send("ping").expect("ping");

    outgate.stop();

    tunnel.assert_closed();
    assert_eq!(outgate.count(json!({"kind": "close", "bytes_up": 4, "bytes_down": 4})), 1);
}

#[test]
fn completions_are_printed_for_the_common_shells() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(Lab::new().run(&["completions", shell]).ok().contains("dns-listen"), "{shell}");
    }
}

#[test]
fn env_prints_the_same_variables_in_each_format() {
    let lab = Lab::new();
    let print = |format| lab.run(&["env", "--listen", "127.0.0.1:4128", "--ca-dir", "ca", "--format", format]).ok();

    let variables: serde_json::Map<_, _> = serde_json::from_str(&print("json")).unwrap();

    for name in ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"] {
        assert_eq!(variables[name], "http://127.0.0.1:4128");
    }
    assert_eq!(variables["NODE_USE_ENV_PROXY"], "1");
    assert_eq!(variables["SSL_CERT_FILE"], lab.path("ca/bundle.pem").to_str().unwrap(), "it holds in any folder");
    let (shell, dotenv) = (print("sh"), print("dotenv"));
    for name in variables.keys() {
        assert!(shell.lines().any(|line| line.starts_with(&format!("export {name}="))), "{name}");
        assert!(dotenv.lines().any(|line| line.starts_with(&format!("{name}="))), "{name}");
    }
}
