//! A client vanishes, or an origin resets, at each stage of an exchange.

use std::net::TcpListener;

use outgate_tests::{Door, Http2, Journal, Lab, Origin, Request, Response, Wire, allow, eventually, json};

#[test]
fn a_client_that_vanishes_at_any_stage_leaves_nothing_open_and_what_was_sent_on_record() {
    let lab = Lab::new();
    let (plain, inspected, tunnelled) = (lab.http("plain.test"), lab.http2("inspected.test"), lab.https("blind.test"));
    let (arrived, released) = (Journal::<String>::default(), Journal::<String>::default());
    for origin in [&plain, &inspected] {
        let (arrived, released) = (arrived.clone(), released.clone());
        origin.on_exchange(move |mut exchange| {
            let path = exchange.request.target.clone();
            arrived.push(path.clone());
            if path.starts_with("/upload") {
                assert!(exchange.body.rest().is_err(), "half an upload passed for a whole one");
            } else {
                let body = exchange.begin(Response::new(200));
                while body.send(vec![0; 16 << 10]) {}
            }
            released.push(path);
        });
    }
    let (mute, heard) = lab.sink("mute.test");
    let rules = [plain.rule(""), inspected.rule("inspect: true"), tunnelled.rule(""), mute.rule("")];
    let mut outgate = lab.serve(&allow(&rules));
    let (idle, trust) = (outgate.sockets(), outgate.trust_both());

    for (manner, dial) in [("close", Wire::dial as fn(_) -> _), ("reset", Wire::dial_resetting)] {
        let client = || dial(outgate.address("proxy"));
        let tunnel = |origin: &Origin| {
            let mut wire = client();
            wire.connect(&origin.authority()).assert_status(200);
            wire
        };
        // Before its request is whole, and before it has heard the answer.
        let socks = [&[5, 1, 0, 5, 1, 0, 3, 10][..], b"blind.test", &tunnelled.port().to_be_bytes()].concat();
        for opening in [Request::new("CONNECT", &tunnelled.authority()).bytes(), socks] {
            [0, 1, 3, opening.len() - 1, opening.len()].iter().for_each(|&end| _ = client().send(&opening[..end]));
        }
        for origin in [&tunnelled, &inspected] {
            let hello = trust.hello(&origin.name);
            [0, 20, hello.len()].iter().for_each(|&end| _ = tunnel(origin).send(&hello[..end]));
            tunnel(origin).tls(&origin.name, &trust).send("GET / HT");
        }

        // While the origin thinks.
        let (mut wire, dialled) = (client(), mute.connections.all().len());
        wire.begin(mute.get("/")).unwrap();
        eventually("the origin is dialled", || mute.connections.all().len() > dialled);
        drop(wire);

        // In mid-upload and in mid-download.
        let secure = |alpn| tunnel(&inspected).try_tls(&inspected.name, trust.client(&[alpn])).unwrap();
        for stage in ["upload", "download"] {
            for (door, origin, mut wire) in [
                ("plain", &plain, client()),
                ("connect", &plain, tunnel(&plain)),
                ("tls", &inspected, secure("http/1.1")),
            ] {
                let path = format!("/{stage}/{door}/{manner}");
                let request = origin.request("PUT", &path);
                if stage == "upload" {
                    wire.begin(request.header("Transfer-Encoding", "chunked")).unwrap();
                    wire.send("4\r\nhalf\r\n");
                } else {
                    wire.begin(request).unwrap();
                    wire.head().assert_status(200);
                }
                arrived.find(&path, |seen| *seen == path);
            }
        }
        let (_, response) = Http2::over(secure("h2")).open(inspected.request("PUT", &format!("/download/h2/{manner}")));
        response().unwrap().0.assert_status(200);
    }

    eventually("each origin is let go", || released.all().len() == 14 && heard.all().len() == 2);
    outgate.assert_settles(idle + 2);
    drop((plain, inspected));
    outgate.assert_settles(idle);
    outgate.stop();
    for path in arrived.all() {
        assert_eq!(outgate.count(json!({"kind": "request", "path": path})), 1, "{path}");
        assert_eq!(outgate.count(json!({"path": path, "error": "client_aborted"})), 1, "{path}");
    }
    assert_eq!(outgate.count(json!({"kind": "request", "host": "mute.test"})), 2);
}

#[test]
fn an_origins_reset_is_never_passed_off_as_the_end_of_a_body() {
    let framings = ["Content-Length: 100\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n", "\r\nhalf"];
    let lab = Lab::new();
    lab.resolver.add("ok.test", &["127.0.0.1"]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();

    for (door, protocol) in [(Door::Plain, "http"), (Door::Tunnelled, "http"), (Door::Tunnelled, "tcp")] {
        let rule = format!("{{host: ok.test, ports: [{port}], addresses: [127.0.0.1], protocol: {protocol}}}");
        let outgate = lab.serve(&allow(&[rule]));
        let idle = outgate.sockets();
        for (framing, version) in framings.into_iter().flat_map(|framing| [(framing, "1.1"), (framing, "1.0")]) {
            let (mut client, mut target) = (outgate.client(), format!("http://ok.test:{port}/"));
            if door == Door::Tunnelled {
                client.connect(&format!("ok.test:{port}")).assert_status(200);
                target = "/".to_owned();
            }
            client.send(format!("GET {target} HTTP/{version}\r\nHost: ok.test:{port}\r\n\r\n"));
            let mut origin = Wire::resetting(listener.accept().unwrap().0);
            origin.request().unwrap();
            origin.send(format!("HTTP/1.1 200 OK\r\n{framing}"));
            let mut response = client.head();

            drop(origin);

            let outcome = client.try_body(&mut response);
            assert!(outcome.is_err(), "{door:?}, {protocol}, HTTP/{version}, {framing:?}: {response:?}");
        }
        eventually("each is recorded as an error", || outgate.count(json!({"decision": "error"})) == 6);
        outgate.assert_settles(idle);
    }
}
