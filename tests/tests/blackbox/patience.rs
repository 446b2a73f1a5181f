//! A busy origin does not hold up a client's other streams, and a silent one does not hold a connection for ever.

use outgate_tests::{Http2, Journal, Lab, Request, Response, allow, eventually, json};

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

    eventually("its connection is given back", || {
        outgate.client().try_ask(origin.get("/")).is_ok_and(|it| it.status == 200)
    });
}

#[test]
fn unread_streams_do_not_hold_up_the_next() {
    const SIZE: usize = 3 << 20;
    let lab = Lab::new();
    let origin = lab.http2("ok.test");
    origin.on(|_| Response::ok(vec![0; SIZE]));
    let outgate = lab.serve(&allow(&[origin.rule("inspect: true")]));
    let mut client = Http2::with_windows(
        outgate.tunnel(&origin).try_tls("ok.test", outgate.trust().client(&["h2"])).unwrap(),
        1 << 16,
        1 << 30,
    );

    let unread: Vec<_> = (0..8)
        .map(|_| client.open(origin.get("/")))
        .map(|(upload, response)| (drop(upload), response().unwrap().1))
        .collect();

    for (_, mut body) in unread.into_iter().rev() {
        assert_eq!(body.rest().unwrap().len(), SIZE);
    }
}

#[test]
fn streams_that_wait_for_one_dial_share_its_failure() {
    let lab = Lab::new();
    let (origin, ok) = (lab.http("broken.test"), Journal::default());
    let told = ok.clone();
    origin.on_wire(move |_open| told.find("word to fail", |_| true));
    let outgate = lab.serve(&allow(&[origin.rule("inspect: true")]));
    let mut client = outgate.http2(&origin);
    let url = format!("https://{}/", origin.authority());

    let streams: Vec<_> = (0..20).map(|_| client.open(Request::get(&url)).1).collect();
    // Streams are read in order, so the others have begun once this one is refused.
    client.ask(Request::get("https://no.test/")).assert_denied("host_mismatch");
    ok.push(());

    streams.into_iter().for_each(|response| _ = response().unwrap().0.assert_status(502));
    eventually("each is recorded", || outgate.count(json!({"kind": "request", "decision": "error"})) == 20);
    assert!(origin.connections.all().len() < 10);
}

#[test]
fn a_tunnels_unused_connection_is_not_kept_until_the_origin_has_closed_it() {
    let lab = Lab::new();
    let (origin, closed) = (lab.http("ok.test"), Journal::default());
    let noted = closed.clone();
    origin.on_wire(move |mut wire| {
        while wire.request().is_ok() {
            wire.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
        }
        noted.push(());
    });
    let outgate = lab.serve(&allow(&[origin.rule("")]));

    // The pool may miss while a connection is still finishing its last response.
    let mut tunnels = Vec::new();
    eventually("a tunnel is served from the pool, and closes what it dialled", || {
        let mut tunnel = outgate.tunnel(&origin);
        tunnel.ask(origin.get("/")).assert_status(200);
        tunnels.push(tunnel);
        assert!(tunnels.len() < 100);
        !closed.all().is_empty()
    });
}

#[test]
fn a_client_that_has_closed_its_half_may_read_slowly() {
    const SIZE: usize = 32 << 20;
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    origin.on(|_| Response::ok(vec![0; SIZE]));
    let outgate = lab.serve(&allow(&[origin.rule("")]));
    let mut client = outgate.client();
    client.begin(origin.get("/")).unwrap();
    let mut response = client.head();

    client.finish();
    // Longer than a client that has gone is waited for.
    std::thread::sleep(std::time::Duration::from_secs(4));

    client.try_body(&mut response).unwrap();
    assert_eq!(response.body.len(), SIZE);
}
