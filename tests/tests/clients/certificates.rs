//! The certificates that inspection makes, under the strictest verifiers.

use outgate_tests::{Lab, Origin, Response, json};

use crate::site::{User, own_address};

/// Two short names, and one too long for a common name.
fn names() -> Vec<String> {
    vec!["one.test".into(), "two.test".into(), format!("{0}.{0}.test", "a".repeat(40))]
}

fn names_and_an_address() -> Vec<String> {
    [names(), vec![own_address()]].concat()
}

fn with_inspected_hosts(hosts: Vec<String>, check: impl FnOnce(&Lab, &User, &[String])) {
    let lab = Lab::new();
    let (mut rules, mut origins) = (Vec::new(), Vec::new());
    for name in &hosts {
        let (address, range) =
            if name.ends_with(".test") { (own_address(), ", addresses: [127.0.0.0/8]") } else { (name.clone(), "") };
        lab.resolver.add(name, &[&address]);
        let origin = Origin::bind(name, &format!("{address}:443"), Some(lab.ca.server(name, &["h2", "http/1.1"])));
        origin.on(|_| Response::ok("hello").header("Access-Control-Allow-Origin", "*"));
        rules.push(format!("{{host: {name}, methods: [GET]{range}}}"));
        origins.push(origin);
    }
    let user = User::allowed(&lab, &rules);

    check(&lab, &user, &hosts);

    // A request on record was decrypted, so the client took our certificate and did not go direct.
    for name in &hosts {
        user.outgate.event(json!({"kind": "request", "decision": "allow", "host": name}));
    }
}

#[test]
fn openssl_verifies_them_strictly() {
    with_inspected_hosts(names_and_an_address(), |_, user, names| {
        let mut serials = std::collections::HashSet::new();
        for name in names {
            let kind = if name.ends_with(".test") { "hostname" } else { "ip" };
            let described = user.succeeds(&format!(
                "curl -fsS -w '%{{certs}}' -o /dev/null https://{name}/ | openssl x509 >leaf.pem
                 openssl verify -x509_strict -purpose sslserver -auth_level 2 -verify_{kind} {name} \
                     -trusted ca/ca.pem leaf.pem >&2
                 openssl x509 -in leaf.pem -noout -serial -ext extendedKeyUsage,authorityKeyIdentifier"
            ));
            assert!(described.contains("Server Authentication") && described.contains("Authority Key"), "{described}");
            assert!(serials.insert(described.lines().next().unwrap().to_owned()), "a serial number repeats");
        }
    });
}

#[test]
fn python_3_13_accepts_them_with_its_default_context() {
    with_inspected_hosts(names_and_an_address(), |lab, user, names| {
        lab.write(
            "fetch.py",
            "import ssl, sys, urllib.request\n\
             context = ssl.create_default_context()\n\
             assert context.verify_flags & ssl.VERIFY_X509_STRICT\n\
             for name in sys.argv[1:]: print(urllib.request.urlopen(f'https://{name}/', context=context).read().decode())",
        );
        assert_eq!(user.succeeds(&format!("python3.13 fetch.py {}", names.join(" "))), "hello\n".repeat(4));
    });
}

#[test]
fn go_accepts_them() {
    // No address here: Go never sends a loopback address to a proxy.
    with_inspected_hosts(names(), |_, user, names| {
        for name in names {
            let finished = user.run(&format!("GOPROXY=https://{name} GOSUMDB=off go list -m example.com/m@v1.0.0"));
            assert!(finished.stderr.contains("invalid character 'h'"), "it read the body: {finished:?}");
        }
    });
}

#[test]
fn java_accepts_them_through_the_trust_store() {
    with_inspected_hosts(names_and_an_address(), |lab, user, names| {
        lab.write(
            "Fetch.java",
            r#"class Fetch {
                public static void main(String[] names) throws Exception {
                    for (var name : names)
                        java.net.URI.create("https://" + name + "/").toURL().openStream().transferTo(System.out);
                }
            }"#,
        );
        // The empty list takes loopback through the proxy too.
        let fetch = format!("java -Dhttp.nonProxyHosts= Fetch.java {}", names.join(" "));
        assert_eq!(user.succeeds(&fetch), "hello".repeat(4));
    });
}

#[test]
fn chromium_accepts_them() {
    with_inspected_hosts(names_and_an_address(), |lab, user, names| {
        let page = format!(
            "<body><script>for (const name of {names:?}) {{
               const request = new XMLHttpRequest();
               request.open('GET', `https://${{name}}/`, false);
               request.send();
               document.body.append(request.responseText);
             }}</script>"
        );
        lab.write("page.html", page);
        // It takes roots only from its own database. Its sandbox cannot start as the namespace's root.
        let browse = "mkdir -p .pki/nssdb; certutil -d sql:.pki/nssdb -N --empty-password
            certutil -d sql:.pki/nssdb -A -t C,, -n outgate -i ca/ca.pem
            chromium --headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking \
                --disable-component-update --disable-sync --user-data-dir=profile \
                --proxy-server=$https_proxy '--proxy-bypass-list=<-loopback>' --dump-dom file://$HOME/page.html";
        let shown = user.run(browse).ok();
        assert!(shown.contains(&"hello".repeat(4)), "{shown}");
    });
}
