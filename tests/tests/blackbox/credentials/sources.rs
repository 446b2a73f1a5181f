//! Where real values and placeholders come from.

use outgate_tests::{Door, Lab, Origin, Outgate, Response, Value, eventually, json};

use super::*;

fn sourced(origin: &Origin, source: &str) -> String {
    lending(&[origin.rule("")], "").replace("{env: REAL}", source)
}

/// The value that the origin gets for the placeholder, or the status of the failure.
fn lent(outgate: &Outgate, origin: &Origin) -> Result<String, u16> {
    match Door::HTTPS.ask(outgate, origin, origin.get("/").header("X-Api-Key", PLACEHOLDER)).status {
        200 => Ok(origin.last().headers.get("x-api-key").unwrap().to_owned()),
        status => Err(status),
    }
}

#[test]
fn a_source_that_gives_no_usable_value_stops_the_start() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    lab.write("empty", "\n");
    lab.write("lines", format!("{CANARY}\n{CANARY}\n"));
    for (source, complaint) in [
        ("{env: UNSET}", "UNSET is not set"),
        ("{env: OUTGATE_PLACEHOLDER_API_KEY}", "holds the placeholder"),
        ("{file: missing}", "cannot read"),
        ("{file: empty}", "is empty"),
        ("{file: lines}", "line break"),
        ("{command: [./missing]}", "`./missing` failed"),
        ("{command: [echo, short]}", "shorter than 8"),
        ("{command: [sh, -c, 'echo $REAL; echo $REAL >&2; exit 3']}", "exit status: 3"),
    ] {
        let refused = launch(&lab, &sourced(&origin, source)).refused().exits(2);
        assert!(refused.stderr.contains("`api-key`") && refused.stderr.contains(complaint), "{refused:?}");
        assert_lacks(&format!("{refused:?}"), MARK);
    }
    let misspelt = launch(&lab, &sourced(&origin, "{env: REAL}")).env("OUTGATE_PLACEHOLDER_API_KEY", "a");
    assert!(misspelt.refused().stderr.contains("40 hex digits"));
}

#[test]
fn a_rotated_file_is_read_again_and_its_old_value_stays_hidden() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    origin.on(|_| Response::ok(format!("{CANARY} the-second-value")));
    lab.write("key", format!("{CANARY}\n"));
    let outgate = launch(&lab, &sourced(&origin, "{file: key}")).start();
    assert_eq!(lent(&outgate, &origin), Ok(CANARY.into()));

    lab.write("key", "the-second-value");
    assert_eq!(lent(&outgate, &origin), Ok("the-second-value".into()));
    let echo = Door::HTTPS.ask(&outgate, &origin, origin.get("/")).text();
    assert_eq!(echo, format!("{} {}", "*".repeat(CANARY.len()), "*".repeat(16)));

    std::fs::remove_file(lab.path("key")).unwrap();
    assert_eq!(lent(&outgate, &origin), Err(502));
    outgate.event(json!({"decision": "error", "credential": "api-key"}));
    outgate.said("cannot be renewed");
    lab.write("key", "the-third-value");
    assert_eq!(lent(&outgate, &origin), Ok("the-third-value".into()));
    assert_unseen(&lab, outgate, MARK);
}

#[test]
fn a_minted_value_is_kept_across_reloads_until_it_expires() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    lab.write("mint", r#"echo >>runs; test ! -e broken && echo "{\"token\": \"minted-value-$(grep -c '' runs)\"}""#);
    let outgate = launch(&lab, &sourced(&origin, "{command: [sh, mint]}")).start();
    assert_eq!(lent(&outgate, &origin), Ok("minted-value-1".into()));
    outgate.reload(|| lab.write("outgate.yaml", sourced(&origin, "{command: [sh, mint]}") + "  inspect: all\n"));
    assert_eq!(lent(&outgate, &origin), Ok("minted-value-1".into()));

    outgate.reload(|| lab.write("outgate.yaml", sourced(&origin, "{command: [sh, mint], ttl_seconds: 1}")));
    let first = lent(&outgate, &origin).unwrap();
    eventually("it is minted again", || lent(&outgate, &origin).unwrap() != first);
    lab.write("broken", "");
    eventually("an expired value is not lent", || lent(&outgate, &origin) == Err(502));
}

#[test]
fn a_reload_with_a_missing_source_keeps_the_last_good_credential() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    let outgate = lend(&lab, &origin);

    outgate.reload(|| lab.write("outgate.yaml", sourced(&origin, "{env: UNSET}")));

    outgate.event(json!({"action": "reload_failed"}));
    assert_eq!(lent(&outgate, &origin), Ok(CANARY.into()));
}

#[test]
fn env_and_serve_agree_on_a_random_placeholder_whichever_starts_first() {
    let placeholders = [true, false].map(|env_is_first| {
        let lab = Lab::new();
        let origin = lab.https("ok.test");
        let launch = lab.launch(&lending(&[origin.rule("")], "")).env("REAL", CANARY);
        let print = || {
            let printed = lab.run(&["env", "-m", "outgate.yaml", "--ca-dir", "ca", "--format", "json"]).ok();
            serde_json::from_str::<Value>(&printed).unwrap()["KEY"].as_str().unwrap().to_owned()
        };
        let (early, outgate) = (env_is_first.then(print), launch.start());
        let placeholder = early.unwrap_or_else(print);
        outgate.reload(|| ());

        Door::HTTPS.ask(&outgate, &origin, origin.get("/").header("X-Api-Key", &placeholder)).assert_status(200);
        assert_eq!(origin.last().headers.get("x-api-key"), Some(CANARY));
        let digits = placeholder.strip_prefix("outgate_").unwrap();
        assert!(digits.len() == 40 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
        placeholder
    });
    assert_ne!(placeholders[0], placeholders[1]);
}
