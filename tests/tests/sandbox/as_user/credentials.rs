//! A command uses a credential, and then searches all that it can read for the real value.

use outgate_tests::{Lab, Response, allow, json};

use crate::launch::{Run, UNPROXIED, count, events};

const CANARY: &str = "canary-7Hq2Lm9Xv4Tz8Rw1Bd6";

#[test]
fn the_command_uses_secrets_that_it_can_find_nowhere() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    origin.on(|request| Response::ok(format!("{:?}\n", request.headers)));
    lab.write("key", format!("{CANARY}-file\n"));
    let manifest = allow(&[origin.rule("")])
        + "identity:\n  environment: inherit\n  credentials:\n\
           \x20 - {name: one, source: {env: REAL}, variable: ONE, hosts: [ok.test]}\n\
           \x20 - {name: two, source: {file: key}, variable: TWO, hosts: [ok.test]}\n\
           \x20 - {name: three, source: {command: [printenv, REAL]}, variable: THREE, hosts: [ok.test]}\n";
    let run = Run::new(&lab, &manifest);
    let script = format!(
        "use() {{ for key in $ONE $TWO $THREE; do curl -fsS -H \"X-Api-Key: $key\" {}; done; }}; use; {UNPROXIED} use
         env; cat key /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rhaI canary- . \"$(dirname $SSL_CERT_FILE)\"; true",
        origin.url("/")
    );
    let mut command = run.command(&crate::launch::sh(&script));

    let finished = outgate_tests::finish(command.env("REAL", CANARY).env("COPY", format!("Bearer {CANARY}"))).exits(0);

    let keys = origin.requests.all().into_iter().map(|request| request.headers.get("x-api-key").unwrap().to_owned());
    assert_eq!(Vec::from_iter(keys), [CANARY, &format!("{CANARY}-file"), CANARY].repeat(2));
    assert!(finished.stdout.contains("ONE=outgate_"), "{finished:?}");
    assert!(!format!("{finished:?} {:?}", events(&finished)).contains(CANARY), "{finished:?}");
    assert_eq!(count(&finished, json!({"kind": "request", "decision": "allow", "credential": "two"})), 2);
}
