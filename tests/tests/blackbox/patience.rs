//! A busy origin does not hold up a client's other streams, and a silent one does not hold a connection for ever.

use outgate_tests::{Lab, Response, allow, eventually};

#[test]
fn streams_past_the_origins_limit_get_another_connection() {
    /// The mock origin takes 200 at once.
    const HELD: usize = 220;
    let lab = Lab::new();
    let origin = lab.http2("ok.test");
    origin.on_exchange(|mut exchange| {
        let _open = exchange.begin(Response::new(200));
        exchange.body.rest().ok();
    });
    let outgate = lab.serve(&allow(&[origin.rule("inspect: true")]));
    let mut client = outgate.http2(&origin);

    let held: Vec<_> = (0..HELD)
        .map(|_| {
            let (upload, response) = client.open(origin.request("POST", "/watch"));
            (upload, response().unwrap())
        })
        .collect();

    assert!(held.iter().all(|(_, (response, _))| response.status == 200));
    assert_eq!(origin.connections.all().len(), 2);
}

#[test]
fn pipelined_requests_to_a_silent_origin_end_at_the_idle_timeout() {
    let lab = Lab::new();
    let ((silent, _), origin) = (lab.sink("silent.test"), lab.http("ok.test"));
    let manifest = allow(&[silent.rule(""), origin.rule("")]) + "  limits: {connections: 1}\n";
    let outgate = lab.launch(&manifest).flag("--idle-timeout", "1").start();
    let request = format!("GET {} HTTP/1.1\r\nHost: {}\r\n\r\n", silent.url("/"), silent.authority());

    outgate.client().send(request.repeat(2)).assert_closed();

    eventually("its connection is given back", || outgate.ask(origin.get("/")).status == 200);
}
