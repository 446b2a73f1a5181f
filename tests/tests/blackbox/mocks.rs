//! The mocks, with no outgate between. Other tests conclude from their silence, so they must be shown to notice.

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType;
use outgate_tests::{Answer, Http2, Lab, Response, Wire, ask_tcp, ask_udp, query};

#[test]
fn an_origin_notes_requests_in_both_versions_of_http() {
    let lab = Lab::new();
    let origin = lab.http2("ok.test");
    origin.on(|request| Response::ok(request.body.clone()));
    let request = origin.request("POST", "/a?b").body("ping");

    let mut old = Wire::dial(origin.address).into_tunnel().tls("ok.test", &lab.ca.trust());
    let mut new = Http2::over(Wire::dial(origin.address).try_tls("ok.test", lab.ca.trust().client(&["h2"])).unwrap());

    assert_eq!([old.ask(request.clone()).text(), new.ask(request).text()], ["ping", "ping"]);
    assert_eq!(origin.seen(), ["POST /a?b", "POST /a?b"]);
    assert_eq!(origin.requests.all().iter().map(|request| request.http2).collect::<Vec<_>>(), [false, true]);
}

#[test]
#[should_panic(expected = "ok.test was dialled")]
fn an_origin_notices_a_connection_that_says_nothing() {
    let lab = Lab::new();
    lab.http("quiet.test").assert_untouched();
    let origin = lab.http("ok.test");
    drop(Wire::dial(origin.address));
    origin.assert_untouched();
}

#[test]
fn the_resolver_notes_questions_over_udp_and_tcp() {
    let lab = Lab::new();
    lab.resolver.set("ok.test", Answer::alias("edge.test"));
    lab.resolver.add("edge.test", &["127.0.0.7", "::1"]);

    let found = ask_udp(lab.resolver.address, &query("ok.test", RecordType::A));
    let missing = ask_tcp(&mut Wire::dial(lab.resolver.address), &query("no.test", RecordType::A));

    assert_eq!(
        found.answers.iter().map(|record| record.data.to_string()).collect::<Vec<_>>(),
        ["edge.test.", "127.0.0.7"]
    );
    assert_eq!(missing.metadata.response_code, ResponseCode::NXDomain);
    assert_eq!(lab.resolver.names(), ["no.test", "ok.test"]);
}
