//! The resolver is slow, dead or lying.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{Name, Record, RecordType};
use outgate_tests::{Answer, Lab, Origin, PATIENCE, Resolver, allow, eventually, json};

/// A name server that does with each query what `script` says, on a thread of its own, until nobody asks any more.
fn scripted(script: impl Fn(&UdpSocket, SocketAddr, Message) + Clone + Send + 'static) -> String {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok((length, peer)) = socket.recv_from(&mut buffer) {
            let (socket, script) = (socket.try_clone().unwrap(), script.clone());
            let query = Message::from_vec(&buffer[..length]).unwrap();
            std::thread::spawn(move || script(&socket, peer, query));
        }
    });
    address.to_string()
}

/// The answer that the name is at 127.0.0.`last`.
fn placed(query: &Message, last: u8) -> Message {
    let (mut answer, asked) = (query.clone().into_response(), &query.queries[0]);
    if asked.query_type == RecordType::A {
        answer.add_answer(Record::from_rdata(asked.name.clone(), 60, Ipv4Addr::new(127, 0, 0, last).into()));
    }
    answer
}

fn send(socket: &UdpSocket, peer: SocketAddr, message: &Message) {
    socket.send_to(&message.to_vec().unwrap(), peer).unwrap();
}

#[test]
fn a_silent_resolver_gives_504_and_holds_up_nothing_else() {
    let lab = Lab::new();
    let (known, silent) = (lab.http("known.test"), lab.http("silent.test"));
    let outgate = lab.serve(&allow(&[known.rule(""), silent.rule("")]));
    let idle = outgate.sockets();
    outgate.ask(known.get("/")).assert_status(200);
    ["known.test", "silent.test"].iter().for_each(|name| lab.resolver.set(name, Answer::Silence));

    // More than may be looked up at once.
    let mut waiting: Vec<_> = (0..150).map(|_| outgate.client()).collect();
    waiting.iter_mut().for_each(|wire| wire.begin(silent.get("/")).unwrap());
    outgate.ask(known.get("/")).assert_status(200);
    outgate.client().connect("no.test:443").assert_denied("host_not_allowed");

    for mut wire in waiting {
        assert_eq!(wire.response().assert_status(504).reason(), None);
    }
    eventually("each is recorded", || outgate.count(json!({"error": "dns_timeout"})) == 150);
    silent.assert_untouched();
    lab.resolver.add("silent.test", &["127.0.0.1"]);
    outgate.ask(silent.get("/")).assert_status(200);
    drop((known, silent));
    outgate.assert_settles(idle);
}

#[test]
fn a_dead_resolver_is_an_error_and_no_answer_outlives_its_time() {
    let mut lab = Lab::new();
    let origin = lab.http("ok.test");
    lab.resolver.set("ok.test", Answer::addresses(&["127.0.0.1"], 1));
    let outgate = lab.serve(&allow(&[origin.rule("")]));
    outgate.ask(origin.get("/")).assert_status(200);

    drop(std::mem::take::<Resolver>(&mut lab.resolver));

    eventually("the answer has expired", || matches!(outgate.ask(origin.get("/")).status, 502 | 504));
    assert_eq!(outgate.look_up("ok.test", RecordType::A).metadata.response_code, ResponseCode::ServFail);
    assert_eq!(outgate.count(json!({"decision": "deny"})), 0);
    outgate.assert_rests();
}

#[test]
fn the_second_resolver_answers_when_the_first_is_failing() {
    for first in [Answer::Code(ResponseCode::ServFail), Answer::Code(ResponseCode::Refused)] {
        let (lab, broken) = (Lab::new(), Resolver::default());
        let origin = lab.http("ok.test");
        broken.set("ok.test", first.clone());
        let servers = format!("{},{}", broken.address, lab.resolver.address);
        let outgate = lab.launch(&allow(&[origin.rule("")])).flag("--resolver", servers).start();

        assert_eq!(outgate.ask(origin.get("/")).status, 200, "{first:?}");
        assert_eq!(broken.names(), ["ok.test"]);
    }
}

#[test]
fn a_slow_answer_is_waited_for() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let slow = scripted(|socket, peer, query| {
        std::thread::sleep(Duration::from_millis(1200));
        send(socket, peer, &placed(&query, 1));
    });
    let outgate = lab.launch(&allow(&[origin.rule("")])).flag("--resolver", slow).start();

    outgate.ask(origin.get("/")).assert_status(200);
}

#[test]
fn an_answer_that_does_not_fit_its_question_is_never_believed() {
    type Lie = fn(&UdpSocket, SocketAddr, Message);
    let lies: [(&str, Lie); 5] = [
        ("another id", |socket, peer, mut lie| {
            lie.metadata.id ^= 1;
            send(socket, peer, &lie);
        }),
        ("another question", |socket, peer, mut lie| {
            lie.queries = vec![Query::query(Name::from_ascii("other.test.").unwrap(), RecordType::A)];
            send(socket, peer, &lie);
        }),
        ("another sender", |_, peer, lie| send(&UdpSocket::bind("127.0.0.1:0").unwrap(), peer, &lie)),
        ("another owner", |socket, peer, mut lie| {
            lie.answers.iter_mut().for_each(|record| record.name = Name::from_ascii("other.test.").unwrap());
            send(socket, peer, &lie);
        }),
        ("cut short", |socket, peer, lie| _ = socket.send_to(lie.to_vec().unwrap().split_last().unwrap().1, peer)),
    ];
    for (name, lie) in lies {
        let lab = Lab::new();
        let origin = lab.http("ok.test");
        let decoy = Origin::bind("ok.test", &format!("127.0.0.66:{}", origin.port()), None);
        let liar = scripted(move |socket, peer, query| {
            lie(socket, peer, placed(&query, 66));
            send(socket, peer, &placed(&query, 1));
        });
        let outgate = lab.launch(&allow(&[origin.rule("")])).flag("--resolver", liar).start();

        let response = outgate.ask(origin.get("/"));

        assert_eq!(origin.seen().len(), usize::from(response.status == 200), "{name}: {response:?}");
        assert!(matches!(response.status, 200 | 502 | 504), "{name}: {response:?}");
        decoy.assert_untouched();
    }
}
