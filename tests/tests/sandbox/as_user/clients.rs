//! Real clients reach what the manifest names and nothing else, whether or not they heed the proxy variables.

use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;

use outgate_tests::{Lab, allow, eventually, finish, json};

use crate::launch::{Run, Running, UNPROXIED, bare, count, sh, words};

/// `client` takes URLs, and prints `hello` or `refused` for each. `unproxied` takes its proxy settings away.
#[track_caller]
fn fetches(lab: &Lab, client: &str, unproxied: &str) {
    let (tunnelled, inspected, other) = (lab.https("ok.test"), lab.https("seen.test"), lab.https("no.test"));
    let run = Run::new(lab, &allow(&[tunnelled.rule(""), inspected.rule("methods: [GET]")]));
    let fetch = format!("{client} {} {} {}", tunnelled.url("/"), inspected.url("/"), other.url("/"));
    for (before, by_capture) in [("", None), (unproxied, Some(true))] {
        let finished = run.sh(&format!("{before} {fetch}")).exits(0);
        assert_eq!(words(&finished.stdout), ["hello", "hello", "refused"], "{finished:?}");
        assert!(count(&finished, json!({"decision": "deny", "host": "no.test"})) > 0);
        let captured = count(&finished, json!({"decision": "allow", "via": "transparent"})) > 0;
        assert!(by_capture.is_none_or(|expected| captured == expected), "{finished:?}");
    }
    for origin in [tunnelled, inspected] {
        assert_eq!(origin.seen(), ["GET /", "GET /"]);
    }
    other.assert_untouched();
    assert!(!lab.resolver.names().iter().any(|name| name.contains("no.test")));
}

#[test]
fn curl() {
    fetches(&Lab::new(), "each() { for url; do curl -sf $url && echo || echo refused; done; }; each", UNPROXIED);
}

#[test]
fn python() {
    let lab = Lab::new();
    let code = "import sys, urllib.request as web\nfor url in sys.argv[1:]:\n  \
                try: print(web.urlopen(url).read().decode())\n  except OSError: print('refused')\n";
    lab.write("fetch.py", code);
    fetches(&lab, "python3 fetch.py", UNPROXIED);
}

#[test]
fn node_fetch() {
    let lab = Lab::new();
    let code = "for (const url of process.argv.slice(2)) \
                console.log(await fetch(url).then(answer => answer.text(), () => 'refused'))";
    lab.write("fetch.mjs", code);
    fetches(&lab, "node fetch.mjs", UNPROXIED);
}

#[test]
fn static_go_binary() {
    fetches(&Lab::new(), "go-fetch", UNPROXIED);
}

#[test]
fn java() {
    let lab = Lab::new();
    lab.write("Fetch.java", include_str!("../fixtures/Fetch.java"));
    finish(&mut bare(&lab, &sh("javac Fetch.java"))).ok();
    fetches(&lab, "java Fetch", r#"JAVA_TOOL_OPTIONS=$(echo "$JAVA_TOOL_OPTIONS" | sed 's/-Dhttps\?\.[^ ]*//g');"#);
}

/// With its own sandbox on, which needs nested namespaces.
#[test]
fn headless_chromium() {
    let lab = Lab::new();
    let (origin, other) = (lab.https("ok.test"), lab.https("no.test"));
    let page = format!("<img src='{}'><script>document.write(6 * 7)</script>", other.url("/pixel"));
    origin.on(move |_| outgate_tests::Response::ok(page.clone()).header("content-type", "text/html"));
    let run = Run::new(&lab, &allow(&[origin.rule("")]));
    // Chromium trusts only its own certificate store.
    let browse = "chromium --headless --disable-gpu --no-first-run --disable-background-networking \
                  --disable-component-update --ignore-certificate-errors --dump-dom";
    for (before, via) in [("", "connect"), (UNPROXIED, "transparent")] {
        let finished = run.sh(&format!("{before} {browse} --user-data-dir=$PWD/{via} {}", origin.url("/"))).exits(0);
        assert!(finished.stdout.contains("</script>42"), "{finished:?}");
        assert!(count(&finished, json!({"decision": "allow", "via": via, "host": "ok.test"})) > 0);
        assert!(count(&finished, json!({"decision": "deny", "host": "no.test"})) > 0);
    }
    other.assert_untouched();
}

#[test]
fn git_over_ssh_works_by_capture_and_by_proxy_command() {
    let lab = Lab::new();
    let prepare = "for key in host user; do ssh-keygen -qt ed25519 -N '' -f $key; done; git init -qb trunk repo; \
                   git -C repo -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m first";
    finish(&mut bare(&lab, &sh(prepare))).ok();
    let server =
        "exec $(command -v sshd) -if /dev/null -h $PWD/host -oAuthorizedKeysFile=$PWD/user.pub -oStrictModes=no";
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut sshd = bare(&lab, &sh(server));
    std::thread::spawn(move || {
        for client in listener.incoming().flatten().map(OwnedFd::from) {
            sshd.stdin(client.try_clone().unwrap()).stdout(client).status().unwrap();
            // The command keeps its copies of the socket until they are replaced.
            sshd.stdin(std::process::Stdio::null()).stdout(std::process::Stdio::null());
        }
    });
    lab.resolver.add("git.test", &["127.0.0.1"]);
    let list = |options: &str| {
        let ssh = format!("ssh -i user -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null {options}");
        format!("git -c core.sshCommand=\"{ssh}\" ls-remote ssh://git.test:{port}$PWD/repo")
    };
    let tunnel = "-oProxyCommand='/dev/outgate/outgate proxy-command %h %p'";

    let rule = format!("{{host: git.test, ports: [{port}], protocol: tcp, addresses: [127.0.0.0/8]}}");
    for (options, via) in [("", "transparent"), (tunnel, "connect")] {
        let finished = Run::new(&lab, &allow(&[&rule])).sh(&list(options)).exits(0);
        assert!(finished.stdout.contains("refs/heads/trunk"));
        assert_eq!(count(&finished, json!({"kind": "connect", "decision": "allow", "via": via})), 1);
    }
    for options in ["", tunnel] {
        let run = Run::new(&lab, &allow(&["{host: git.test, addresses: [127.0.0.0/8]}"]));
        let finished = run.sh(&list(options)).exits(128);
        assert!(finished.stderr.contains(&format!("denied git.test:{port} (port_not_allowed)")), "{finished:?}");
        assert!(finished.stderr.contains("protocol: tcp"), "{finished:?}");
    }
}

#[test]
fn psql_reaches_postgresql_under_a_tcp_rule() {
    let lab = Lab::new();
    finish(&mut bare(&lab, &sh("initdb --no-sync --auth=trust data"))).ok();
    let server = Running::start(&mut bare(&lab, &sh("exec postgres -D data -h 127.0.0.5 -k '' -F 2>&1")));
    server.lines.find("PostgreSQL is ready", |line| line.contains("ready to accept"));
    eventually("it listens", || TcpStream::connect("127.0.0.5:5432").is_ok());
    lab.resolver.add("db.test", &["127.0.0.5"]);
    let run = Run::new(&lab, &allow(&["{host: db.test, ports: [5432], protocol: tcp, addresses: [127.0.0.5/32]}"]));
    assert_eq!(run.sh("psql -h db.test -Atc 'select 6 * 7' postgres").ok(), "42\n");
    run.sh("psql -h 127.0.0.5 -Atc 'select 1' postgres").exits(2);
    server.signal(rustix::process::Signal::INT);
    server.end();
}
