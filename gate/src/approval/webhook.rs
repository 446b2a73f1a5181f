//! Tells the manifest's webhook that a request waits. It is told no query and no body, and its answer decides nothing.

use std::net::{IpAddr, SocketAddr};

use outgate_audit::Event;
use outgate_policy::{AddressClass, Host, Target};
use serde_json::json;
use tokio::net::TcpStream;
use tokio::time::timeout;
use url::{Position, Url};

use super::listing::Waiting;
use crate::bounds::WEBHOOK_TOTAL;
use crate::client::Client;
use crate::dial;
use crate::login::basic_login;
use crate::permit::Permit;
use crate::refusal::{Failure, Fault};

/// One call that is owed to a webhook. Its URL may hold a secret, so no message repeats it.
pub struct Announcement {
    client: Client,
    url: Url,
    body: String,
    if_it_fails: Event,
}

impl Announcement {
    pub(super) fn of(permit: &Permit, news: &Waiting) -> Option<Self> {
        let url = Url::parse(permit.policy().manifest().network.approvals.webhook.as_ref()?).ok()?;
        let Waiting { id, tenant, rule, method, host, port, actions, approvers, payload_sha256, .. } = news;
        let if_it_fails = news.event("webhook_failed");
        // Chat services show `text` and act on markup in it, so it has nothing that the workload could word freely.
        let text = format!("A request to {host} waits for approval as {id}. Review it with `outgate approvals`.");
        let body = json!({
            "text": text, "approval": id, "tenant": tenant, "rule": rule, "method": method, "host": host, "port": port,
            "path": if_it_fails.path, "actions": actions, "approvers": approvers, "payload_sha256": payload_sha256,
        });
        Some(Self { client: permit.client().clone(), url, body: body.to_string(), if_it_fails })
    }

    /// Dials the webhook. `send` is given the connection, the target to verify if it needs TLS, and an HTTP/1.1
    /// request, and returns the answer's status. A failure is recorded, and the held request waits on.
    pub async fn deliver<F>(self, send: impl FnOnce(TcpStream, Option<Target>, String) -> F)
    where
        F: Future<Output = Result<u16, Failure>>,
    {
        let call = async {
            let host = self.url.host_str().and_then(|host| Host::parse(host).ok());
            let target = host.zip(self.url.port_or_known_default()).map(|(host, port)| Target { host, port });
            let target = target.ok_or_else(|| Fault::Unroutable.because("its host is not valid"))?;
            let stream = self.dial(&target).await?;
            send(stream, (self.url.scheme() == "https").then_some(target), self.request()).await
        };
        let detail = match timeout(WEBHOOK_TOTAL, call).await {
            Ok(Ok(200..300)) => return,
            Ok(Ok(status)) => format!("it answered {status}"),
            Ok(Err(failure)) => failure.detail,
            Err(_) => "it did not answer in time".to_owned(),
        };
        tracing::warn!("the approval webhook failed: {detail}");
        self.client.gate.record_lifecycle(self.client.tenant.label(Event { detail: Some(detail), ..self.if_it_fails }));
    }

    /// The manifest names this very place, so it needs no allow rule and may be private. It may not be us.
    async fn dial(&self, target: &Target) -> Result<TcpStream, Failure> {
        let settings = &self.client.gate.settings;
        let may_dial = |address: &IpAddr| {
            AddressClass::of(*address) != AddressClass::Metadata
                && !settings.own.contains(SocketAddr::new(*address, target.port))
        };
        let barred = || Fault::Unroutable.because("it has no address but outgate's own or a metadata service's");
        let chain = settings.upstream_proxy.as_ref().filter(|proxy| proxy.carries(target));
        let addresses: Vec<IpAddr> = match (&target.host, chain) {
            (Host::Ip(address), _) if !may_dial(address) => return Err(barred()),
            (_, Some(proxy)) => return proxy.dial(&self.client, Some(target)).await,
            (Host::Ip(address), None) => vec![*address],
            (Host::Name(name), None) => {
                let answers = self.client.resolve_addresses(name).await?;
                answers.iter().flat_map(|answer| &answer.addresses).map(IpAddr::to_canonical).filter(may_dial).collect()
            }
        };
        if addresses.is_empty() {
            return Err(barred());
        }
        dial::race(&addresses, target.port).await.map(|(stream, _)| stream)
    }

    fn request(&self) -> String {
        let Self { url, body, .. } = self;
        let (host, path) =
            (&url[Position::BeforeHost..Position::AfterPort], &url[Position::BeforePath..Position::AfterQuery]);
        let mut head = format!("POST {path} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: outgate\r\nConnection: close\r\n");
        head.extend(basic_login(url).map(|login| format!("Authorization: {login}\r\n")));
        format!("{head}Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    }
}
