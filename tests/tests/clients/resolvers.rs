//! dig, and the stub resolvers of glibc, musl and Go under a pod's search list.

use outgate_tests::{Answer, Lab, Outgate, Request, Resolver, allow};

use crate::site::{host, own_address, shell};

/// Starts outgate's DNS server on port 53.
fn name_server(lab: &Lab, rules: &[String]) -> Outgate {
    lab.launch(&allow(rules)).flag("--dns-listen", format!("{}:53", own_address())).start()
}

#[test]
fn dig_gets_answers_and_is_told_of_a_block() {
    let lab = Lab::new();
    let origin = host(&lab, "ok.test", 443);
    let outgate = name_server(&lab, &[origin.rule("")]);
    let dig = |question| shell(&lab, &format!("dig @{} {question}", outgate.address("dns").ip())).ok();

    for question in ["+short ok.test", "+short +tcp ok.test", "+short +noedns ok.test", "+short +dnssec OK.test"] {
        assert_eq!(dig(question).trim(), origin.address.ip().to_string());
    }
    let denied = dig("no.test");
    assert!(denied.contains("status: NXDOMAIN") && denied.contains("EDE: 15 (Blocked)"), "{denied}");
    let https = dig("ok.test HTTPS");
    assert!(https.contains("status: NOERROR") && https.contains("ANSWER: 0") && !https.contains("WARNING"), "{https}");
    assert_eq!(lab.resolver.names(), ["ok.test"]);
}

const LOOK_UP: &str = r#"
#include <netdb.h>
#include <stdio.h>
int main(int count, char **names) {
    for (int i = 1; i < count; i++) {
        struct addrinfo *found;
        int code = getaddrinfo(names[i], NULL, NULL, &found);
        puts(code == 0 ? "found" : code == EAI_NONAME ? "missing" : code == EAI_AGAIN ? "later" : gai_strerror(code));
    }
}
"#;

#[test]
fn stub_resolvers_get_through_a_search_list() {
    let lab = Lab::new();
    let origin = host(&lab, "ok.test", 80);
    lab.write("ok.test/example.com/m/@v/list", "v1.0.0\n");
    lab.resolver.set("down.test", Answer::Code(hickory_proto::op::ResponseCode::ServFail));
    let outgate = name_server(&lab, &[origin.rule(""), "{host: down.test}".into()]);
    let search = "search ns.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5";
    lab.write("resolv.conf", format!("nameserver {}\n{search}\n", outgate.address("dns").ip()));
    lab.write("look-up.c", LOOK_UP);
    shell(&lab, "cc look-up.c -o glibc; musl-gcc -static look-up.c -o musl").ok();
    let in_pod = |command: &str| {
        shell(&lab, &format!("unshare --mount sh -c 'mount --bind resolv.conf /etc/resolv.conf && {command}'"))
    };

    for library in ["glibc", "musl"] {
        assert_eq!(
            in_pod(&format!("./{library} ok.test no.test db down.test")).ok(),
            "found\nmissing\nmissing\nlater\n"
        );
    }
    let go = |host| {
        in_pod(&format!("GODEBUG=netdns=go GOPROXY=http://{host} GOSUMDB=off go list -m -versions example.com/m"))
    };
    go("ok.test");
    assert!(go("no.test").stderr.contains("no such host"));
    assert!(go("down.test").stderr.contains("server misbehaving"));

    assert!(origin.seen().contains(&"GET /example.com/m/@v/list".into()));
    assert_eq!(lab.resolver.names(), ["down.test", "ok.test"]);
}

/// Starts outgate as a sidecar is started, with the lab's `hosts` and `resolv.conf` as the system's.
fn sidecar(lab: &Lab, manifest: &str) -> Outgate {
    let launch = lab.launch(manifest).without("--resolver").flag("--resolver-copies", "copies");
    launch.unshared("for file in hosts resolv.conf; do mount --bind $file /etc/$file; done; exec \"$@\"").start()
}

fn cluster_resolver(lab: &Lab) -> Resolver {
    let address = own_address();
    lab.write("resolv.conf", format!("nameserver {address}\nsearch a.test b.test\noptions ndots:5\n"));
    lab.write("hosts", "");
    Resolver::bind(&format!("{address}:53"))
}

#[test]
fn the_search_list_completes_short_names_and_gets_round_no_deny_rule() {
    let lab = Lab::new();
    let (resolver, origin) = (cluster_resolver(&lab), host(&lab, "ok.test", 80));
    origin.on(|_| outgate_tests::Response::ok(""));
    for name in ["app.b.test", "db.prod.b.test", "vault.a.test", "bare"] {
        resolver.add(name, &[&origin.address.ip().to_string()]);
    }
    // A top-level domain exists, and has no address.
    resolver.add("app", &[]);
    resolver.set("bare.a.test", Answer::Code(hickory_proto::op::ResponseCode::ServFail));
    let rules = ["app", "db.prod", "vault", "bare"]
        .map(|name| format!("{{host: {name}, ports: [80], addresses: [127.0.0.0/8]}}"));
    let outgate = sidecar(&lab, &(allow(&rules) + "  deny: [{host: vault.a.test}]\n"));

    outgate.ask(Request::get("http://app/")).assert_status(200);
    outgate.ask(Request::get("http://db.prod/")).assert_status(200);
    outgate.ask(Request::get("http://bare/")).assert_status(200);
    outgate.ask(Request::get("http://vault/")).assert_denied("denied_by_rule");

    assert_eq!(origin.seen().len(), 3);
    assert!(!resolver.names().iter().any(|name| name == "vault.a.test" || name == "app"));
}

#[test]
fn a_workload_that_edits_the_pods_files_does_not_steer_a_restarted_sidecar() {
    let lab = Lab::new();
    let (resolver, ours, theirs) = (cluster_resolver(&lab), host(&lab, "ok.test", 80), host(&lab, "no.test", 80));
    resolver.add("ok.test", &[&ours.address.ip().to_string()]);
    let manifest = allow(&[ours.rule("")]);
    sidecar(&lab, &manifest).stop();

    let rogue = cluster_resolver(&lab);
    lab.write("hosts", format!("{} ok.test\n", theirs.address.ip()));
    sidecar(&lab, &manifest).ask(ours.get("/"));

    assert_eq!((ours.seen().len(), rogue.names().len()), (1, 0));
    theirs.assert_untouched();
}
