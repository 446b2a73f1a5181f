//! Name servers that are silent or slow cost time, and never an answer that another server or family would give.

use std::time::Duration;

use hickory_proto::rr::RecordType;
use outgate_tests::{Answer, Lab, allow};

#[test]
fn the_second_name_server_answers_when_the_first_is_silent() {
    let (silent, lab) = (Lab::new(), Lab::new());
    silent.resolver.set("ok.test", Answer::Silence);
    let origin = lab.http("ok.test");
    let servers = format!("{},{}", silent.resolver.address, lab.resolver.address);
    let outgate = lab.launch(&allow(&[origin.rule("")])).flag("--resolver", servers).start();

    outgate.ask(origin.get("/")).assert_status(200);

    assert!(silent.resolver.count("ok.test", RecordType::A) > 0);
}

#[test]
fn ipv4_is_waited_for_when_the_ipv6_answer_is_in_the_cache_and_leads_nowhere() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    lab.resolver.on("ok.test", |question| match question.kind {
        RecordType::A => {
            std::thread::sleep(Duration::from_millis(400));
            Answer::addresses(&["127.0.0.1"], 0)
        }
        _ => Answer::addresses(&["::1"], 300),
    });
    let outgate = lab.serve(&allow(&[origin.rule("")]));
    outgate.look_up("ok.test", RecordType::AAAA);

    outgate.ask(origin.get("/")).assert_status(200);
}

#[test]
fn a_resolver_that_never_answers_for_ipv6_does_not_stop_ipv4() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    lab.resolver.on("ok.test", |question| match question.kind {
        RecordType::A => Answer::addresses(&["127.0.0.1"], 300),
        _ => Answer::Silence,
    });
    let outgate = lab.serve(&allow(&[origin.rule("")]));

    for _ in 0..3 {
        outgate.ask(origin.get("/")).assert_status(200);
    }
}

#[test]
fn a_name_server_that_does_not_know_edns_is_asked_without_it() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    lab.resolver.on("ok.test", |question| match question.message.edns {
        Some(_) => Answer::Code(hickory_proto::op::ResponseCode::FormErr),
        None => Answer::addresses(&["127.0.0.1"], 300),
    });
    let outgate = lab.serve(&allow(&[origin.rule("")]));

    outgate.ask(origin.get("/")).assert_status(200);
}

#[test]
#[cfg(target_os = "linux")]
fn a_captured_connection_to_an_address_in_the_hosts_file_is_known_by_that_name() {
    let lab = Lab::new();
    lab.write("copies/hosts", b"127.0.0.1 db.test # caf\xe9\n");
    lab.write("copies/resolv.conf", "");
    let launch = lab.launch("version: 1\n").without("--resolver").flag("--resolver-copies", "copies");
    let outgate = launch.flag("--transparent-listen", "127.0.0.1:0").start();

    outgate_tests::Wire::dial(outgate.address("transparent")).send([0; 16]).assert_closed();

    outgate.event(outgate_tests::json!({"decision": "deny", "host": "db.test"}));
}
