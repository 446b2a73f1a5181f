//! A mock name server on UDP and TCP that notes every question before it answers, and a client for asking outgate.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use hickory_proto::op::{Edns, Message, Query, ResponseCode};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{Name, RData, Record, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinHandle;

use crate::wait::{RUNTIME, block_on, lock};
use crate::{Journal, Wire};

#[derive(Clone, Debug)]
pub struct Question {
    /// In lower case, without the final dot.
    pub name: String,
    pub kind: RecordType,
    pub tcp: bool,
    pub message: Message,
}

#[derive(Clone, Debug)]
pub enum Answer {
    /// A name's records and their lifetime. Those of the asked type are sent, and a CNAME is followed.
    Records(Vec<RData>, u32),
    Code(ResponseCode),
    /// Sent as it is, but for its id and question.
    Message(Box<Message>),
    Silence,
}

impl Answer {
    pub fn addresses(addresses: &[&str], ttl: u32) -> Self {
        Self::Records(addresses.iter().map(|address| address.parse::<IpAddr>().unwrap().into()).collect(), ttl)
    }

    pub fn alias(target: &str) -> Self {
        Self::Records(vec![RData::CNAME(CNAME(absolute(target)))], 60)
    }
}

type Handler = Arc<dyn Fn(&Question) -> Answer + Send + Sync>;

/// A name that it was not told about does not exist.
pub struct Resolver {
    pub address: SocketAddr,
    pub questions: Journal<Question>,
    zone: Zone,
    tasks: [JoinHandle<()>; 2],
}

#[derive(Clone, Default)]
struct Zone {
    names: Arc<Mutex<HashMap<String, Handler>>>,
    questions: Journal<Question>,
}

impl Default for Resolver {
    fn default() -> Self {
        Self::bind("127.0.0.1:0")
    }
}

impl Resolver {
    pub fn bind(address: &str) -> Self {
        assert!(address.starts_with("127."), "mocks listen only on loopback, not {address}");
        let (udp, tcp) = block_on("a port that is free for UDP and TCP", async {
            loop {
                let tcp = TcpListener::bind(address).await.unwrap();
                if let Ok(udp) = UdpSocket::bind(tcp.local_addr().unwrap()).await {
                    return (udp, tcp);
                }
            }
        });
        let zone = Zone::default();
        Self {
            address: tcp.local_addr().unwrap(),
            questions: zone.questions.clone(),
            tasks: [RUNTIME.spawn(serve_udp(udp, zone.clone())), RUNTIME.spawn(serve_tcp(tcp, zone.clone()))],
            zone,
        }
    }

    /// Gives a name these addresses, for a minute.
    pub fn add(&self, name: &str, addresses: &[&str]) {
        self.set(name, Answer::addresses(addresses, 60));
    }

    pub fn set(&self, name: &str, answer: Answer) {
        self.on(name, move |_| answer.clone());
    }

    /// Decides each answer for a name anew. The name `*` stands for every name with no entry of its own.
    pub fn on(&self, name: &str, handler: impl Fn(&Question) -> Answer + Send + Sync + 'static) {
        lock(&self.zone.names).insert(name.to_owned(), Arc::new(handler));
    }

    /// The names asked about so far, sorted, each once.
    pub fn names(&self) -> Vec<String> {
        let names: BTreeSet<_> = self.questions.all().into_iter().map(|asked| asked.name).collect();
        names.into_iter().collect()
    }

    /// How often this was asked. A query that is sent again because the machine is slow counts once.
    pub fn count(&self, name: &str, kind: RecordType) -> usize {
        let asked = self.questions.all().into_iter().filter(|asked| asked.name == name && asked.kind == kind);
        asked.map(|asked| asked.message.metadata.id).collect::<BTreeSet<_>>().len()
    }
}

impl Drop for Resolver {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

impl Zone {
    fn reply(&self, bytes: &[u8], tcp: bool) -> Option<Vec<u8>> {
        let message = Message::from_vec(bytes).ok()?;
        let asked = message.queries.first()?.clone();
        let question = Question { name: plain(&asked.name), kind: asked.query_type, tcp, message: message.clone() };
        self.questions.push(question.clone());
        let mut reply = self.look_up(question)?;
        reply.metadata.id = message.metadata.id;
        reply.metadata.recursion_desired = message.metadata.recursion_desired;
        reply.metadata.recursion_available = true;
        reply.queries = vec![asked];
        let reply = reply.into_response();
        let bytes = reply.to_vec().unwrap();
        let fits = tcp || bytes.len() <= message.max_payload().into();
        Some(if fits { bytes } else { reply.truncate().to_vec().unwrap() })
    }

    fn look_up(&self, mut question: Question) -> Option<Message> {
        let mut reply = Message::query();
        // Bounded, so that a test can set up a loop of aliases.
        for _ in 0..8 {
            let names = lock(&self.names).clone();
            let handler = names.get(&question.name).or(names.get("*"));
            match handler.map_or(Answer::Code(ResponseCode::NXDomain), |handler| handler(&question)) {
                Answer::Silence => return None,
                Answer::Message(message) => return Some(*message),
                Answer::Code(code) => reply.metadata.response_code = code,
                Answer::Records(records, ttl) => {
                    let wanted = |data: &&RData| [question.kind, RecordType::CNAME].contains(&data.record_type());
                    let record = |data: &RData| Record::from_rdata(absolute(&question.name), ttl, data.clone());
                    reply.answers.extend(records.iter().filter(wanted).map(record));
                    if let Some(RData::CNAME(target)) = records.first() {
                        question.name = plain(target);
                        continue;
                    }
                }
            }
            break;
        }
        Some(reply)
    }
}

async fn serve_udp(socket: UdpSocket, zone: Zone) {
    let mut buffer = [0; 4096];
    while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
        if let Some(reply) = zone.reply(&buffer[..length], false) {
            socket.send_to(&reply, peer).await.ok();
        }
    }
}

async fn serve_tcp(listener: TcpListener, zone: Zone) {
    async fn converse(mut stream: TcpStream, zone: Zone) -> io::Result<()> {
        loop {
            let mut bytes = vec![0; stream.read_u16().await?.into()];
            stream.read_exact(&mut bytes).await?;
            if let Some(reply) = zone.reply(&bytes, true) {
                stream.write_all(&framed(&reply)).await?;
            }
        }
    }
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(converse(stream, zone.clone()));
    }
}

/// A recursive query with EDNS, as a stub resolver sends it.
pub fn query(name: &str, kind: RecordType) -> Message {
    let mut message = Message::query();
    message.metadata.recursion_desired = true;
    let mut edns = Edns::new();
    edns.set_max_payload(1232);
    message.add_query(Query::query(absolute(name), kind)).set_edns(edns);
    message
}

/// Sends one datagram and parses the one that comes back.
#[track_caller]
pub fn ask_udp(server: SocketAddr, message: &Message) -> Message {
    assert!(server.ip().is_loopback(), "tests ask only loopback, not {server}");
    let mut buffer = vec![0; 65_535];
    let length = block_on("a DNS answer", async {
        let socket = UdpSocket::bind((server.ip(), 0)).await?;
        socket.send_to(&message.to_vec().unwrap(), server).await?;
        socket.recv(&mut buffer).await
    })
    .unwrap();
    assert!(length <= message.max_payload().into(), "{length} bytes are more than the client can take");
    let reply = Message::from_vec(&buffer[..length]).unwrap();
    assert_eq!(reply.metadata.id, message.metadata.id);
    reply
}

#[track_caller]
pub fn ask_tcp(wire: &mut Wire, message: &Message) -> Message {
    let length = wire.send(framed(&message.to_vec().unwrap())).take(2);
    let reply = Message::from_vec(&wire.take(u16::from_be_bytes([length[0], length[1]]).into())).unwrap();
    assert_eq!(reply.metadata.id, message.metadata.id);
    reply
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&u16::try_from(message.len()).unwrap().to_be_bytes(), message].concat()
}

fn absolute(name: &str) -> Name {
    Name::from_ascii(format!("{}.", name.trim_end_matches('.'))).unwrap()
}

fn plain(name: &Name) -> String {
    name.to_ascii().trim_end_matches('.').to_ascii_lowercase()
}
