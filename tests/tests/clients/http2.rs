//! grpcurl and h2load, which share no HTTP/2 code with outgate.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};

use outgate_tests::{Lab, Request, Response, json};

use crate::site::{User, host};

const CHAT: &str = "syntax = 'proto3'; package chat; message Line { string text = 1; }
                    service Chat { rpc Talk(stream Line) returns (stream Line); rpc Erase(Line) returns (Line); }";

#[test]
fn grpcurl_streams_both_ways_and_gets_the_final_status() {
    let lab = Lab::new();
    let origin = host(&lab, "grpc.test", 443);
    origin.on_exchange(|mut exchange| {
        let body = exchange.begin(Response::new(200).header("Content-Type", "application/grpc"));
        while let Ok(Some(bytes)) = exchange.body.chunk() {
            body.send(bytes);
        }
        body.trailers(&[("grpc-status", "9"), ("grpc-message", "that is all")]);
    });
    lab.write("chat.proto", CHAT);
    let user = User::allowed(&lab, &[origin.rule("methods: [POST], paths: ['/chat.Chat/Talk']")]);
    let call = |method, lines| user.run(&format!("grpcurl -proto chat.proto -d '{lines}' grpc.test:443 {method}"));

    // grpcurl exits with 64 plus the gRPC status.
    let talk = call("chat.Chat/Talk", r#"{"text": "first"} {"text": "second"}"#).exits(64 + 9);
    assert!(talk.stdout.contains("first") && talk.stdout.contains("second"), "{talk:?}");
    assert!(talk.stderr.contains("that is all"), "{talk:?}");

    assert!(call("chat.Chat/Erase", "{}").exits(64 + 7).stderr.contains("PermissionDenied"));
    assert_eq!(origin.seen(), ["POST /chat.Chat/Talk"]);
}

/// h2load knows no proxy, so this turns its connections into tunnels.
#[expect(clippy::disallowed_methods, reason = "it dials the outgate under test")]
fn tunnel_entrance(proxy: SocketAddr, target: &'static str, connections: usize) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for client in listener.incoming().take(connections).map(Result::unwrap) {
            let mut tunnel = TcpStream::connect(proxy).unwrap();
            tunnel.write_all(&Request::new("CONNECT", target).bytes()).unwrap();
            let (mut head, mut byte) = (Vec::new(), [0]);
            while !head.ends_with(b"\r\n\r\n") {
                tunnel.read_exact(&mut byte).unwrap();
                head.extend(byte);
            }
            for (mut from, mut to) in [(client.try_clone().unwrap(), tunnel.try_clone().unwrap()), (tunnel, client)] {
                to.set_nodelay(true).unwrap();
                std::thread::spawn(move || {
                    std::io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write))
                });
            }
        }
    });
    address
}

#[test]
fn h2load_gets_a_verdict_for_each_of_many_streams() {
    let lab = Lab::new();
    let origin = host(&lab, "load.test", 443);
    lab.write("load.test/open", vec![7; 20_000]);
    let mut user = User::allowed(&lab, &[origin.rule("paths: ['/open']")]);
    let entrance = tunnel_entrance(user.outgate.address("proxy"), "load.test:443", 4);

    let urls = "https://load.test/open https://load.test/closed";
    let report = user.run(&format!("h2load -n 2000 -c 4 -m 50 --connect-to {entrance} {urls}")).ok();

    assert!(report.contains("Application protocol: h2"), "{report}");
    assert!(report.contains("1000 2xx, 0 3xx, 1000 4xx, 0 5xx") && report.contains("0 errored"), "{report}");
    assert_eq!(origin.seen(), ["GET /open"; 1000]);
    user.outgate.stop();
    assert_eq!(user.outgate.count(json!({"kind": "request", "decision": "allow"})), 1000);
    assert_eq!(user.outgate.count(json!({"reason": "path_not_allowed"})), 1000);
}
