//! dig, and the stub resolvers of glibc, musl and Go under a pod's search list.

use outgate_tests::{Answer, Lab, Outgate, allow};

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
    in_pod("GODEBUG=netdns=go GOPROXY=http://ok.test GOSUMDB=off go list -m -versions example.com/m");

    assert!(origin.seen().contains(&"GET /example.com/m/@v/list".into()));
    assert_eq!(lab.resolver.names(), ["down.test", "ok.test"]);
}
