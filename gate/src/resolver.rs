//! Asks the upstream name servers. A query is built from a judged name and a type, and nothing else of the client's.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use hickory_proto::op::{DnsRequestOptions, Query, ResponseCode};
use hickory_proto::rr::{self, RData, Record, RecordType};
use hickory_resolver::config::{NameServerConfig, ResolverOpts, ServerOrderingStrategy};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::xfer::{DnsHandle, FirstAnswer};
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::{Hosts, NameServerPool, PoolContext, TlsConfig};
use outgate_policy::{HOST_ALIAS, Name};

use crate::bounds::{ALIASES, RECORDS, RESOLVE_TRY, TTL_ABSENT, TTL_MAX};
use crate::cache::Answer;
use crate::own::OwnAddresses;
use crate::refusal::{Failure, Fault};

pub struct Resolver {
    servers: NameServerPool<TokioRuntimeProvider>,
    /// The system's hosts file and search list apply only when its name servers do.
    hosts: Hosts,
    search: Vec<rr::Name>,
    ndots: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum ResolverError {
    #[error("the resolver at {0} is outgate's own DNS server; name a real one with --resolver IP:PORT")]
    Itself(SocketAddr),
    #[error("cannot set up the resolver: {0}")]
    Setup(#[from] NetError),
}

impl Resolver {
    /// Uses `servers`, or with none the system's.
    pub fn new(servers: &[SocketAddr], own: &OwnAddresses) -> Result<Self, ResolverError> {
        let (mut addresses, mut hosts, mut search, mut ndots) = (servers.to_vec(), Hosts::default(), Vec::new(), 0);
        if servers.is_empty() {
            hosts = Hosts::from_system().unwrap_or_default();
            match hickory_resolver::system_conf::read_system_conf() {
                Ok((config, options)) => {
                    addresses.extend(config.name_servers().iter().map(|server| SocketAddr::new(server.ip, 53)));
                    (search, ndots) = (config.search().to_vec(), options.ndots);
                }
                Err(error) => tracing::warn!("the system names no DNS server ({error}); pass --resolver IP:PORT"),
            }
        }
        let (ours, others): (Vec<_>, Vec<_>) = addresses.into_iter().partition(|&address| own.contains(address));
        if let Some(&address) = ours.first().filter(|_| others.is_empty() || !servers.is_empty()) {
            return Err(ResolverError::Itself(address));
        }
        let configs = others.into_iter().map(|address| {
            let mut config = NameServerConfig::udp_and_tcp(address.ip());
            config.connections.iter_mut().for_each(|connection| connection.port = address.port());
            config
        });
        let mut options = ResolverOpts::default();
        options.timeout = RESOLVE_TRY;
        // The first server may know names that the later ones do not, so they are asked in order and one at a time.
        options.num_concurrent_reqs = 1;
        options.server_ordering_strategy = ServerOrderingStrategy::UserProvidedOrder;
        let context = Arc::new(PoolContext::new(options, TlsConfig::new()?));
        let servers = NameServerPool::from_config(configs, context, TokioRuntimeProvider::default());
        Ok(Self { servers, hosts, search, ndots })
    }

    pub(crate) async fn fetch(&self, name: &Name, record_type: RecordType) -> Result<Answer, Failure> {
        if name.as_str() == HOST_ALIAS || name.as_str().rsplit('.').next() == Some("localhost") {
            let address: Option<IpAddr> = match record_type {
                RecordType::A => Some(Ipv4Addr::LOCALHOST.into()),
                RecordType::AAAA => Some(Ipv6Addr::LOCALHOST.into()),
                _ => None,
            };
            return Ok(Answer { addresses: address.into_iter().collect(), ..Answer::empty(true, TTL_MAX) });
        }
        let invalid = |error| Fault::DnsError.because(error);
        let absolute = rr::Name::from_labels(name.as_str().split('.').map(str::as_bytes)).map_err(invalid)?;
        let listed = |wanted| self.hosts.lookup_static_host(&Query::query(absolute.clone(), wanted));
        if matches!(record_type, RecordType::A | RecordType::AAAA)
            && [RecordType::A, RecordType::AAAA].into_iter().any(|wanted| listed(wanted).is_some())
        {
            let addresses = listed(record_type)
                .iter()
                .flat_map(|found| found.answers())
                .filter_map(|record| record.data.ip_addr())
                .collect();
            return Ok(Answer { addresses, ..Answer::empty(true, TTL_ABSENT) });
        }
        // A short name, such as a cluster's `db` or `db.prod`, is completed from the search list if it has no answer.
        let mut answer = self.follow(absolute.clone(), record_type).await;
        let short = name.as_str().matches('.').count() < self.ndots;
        for suffix in self.search.iter().filter(|_| short) {
            if answer.as_ref().map_or(name.as_str().contains('.'), |answer| answer.exists) {
                break;
            }
            let Ok(longer) = absolute.clone().append_domain(suffix) else { continue };
            answer = self.follow(longer, record_type).await;
        }
        answer
    }

    /// Keeps only the records that the chain of CNAMEs from `name` leads to.
    async fn follow(&self, mut name: rr::Name, record_type: RecordType) -> Result<Answer, Failure> {
        let (mut aliases, mut ttl) = (Vec::new(), TTL_MAX);
        loop {
            let records = match self.ask(name.clone(), record_type).await {
                Ok(records) => records,
                Err(NetError::Dns(DnsError::NoRecordsFound(none))) => {
                    let ttl = none.negative_ttl.unwrap_or(TTL_ABSENT).min(TTL_ABSENT);
                    return Ok(Answer { aliases, ..Answer::empty(none.response_code != ResponseCode::NXDomain, ttl) });
                }
                Err(NetError::Timeout) => return Err(Fault::DnsTimeout.because("the resolver did not answer")),
                Err(error) => return Err(Fault::DnsError.because(error)),
            };
            let asked = aliases.len();
            while let Some((target, lifetime)) = records.iter().find_map(|record| match &record.data {
                RData::CNAME(target) if record.name == name && record_type != RecordType::CNAME => {
                    Some((&target.0, record.ttl))
                }
                _ => None,
            }) {
                if aliases.len() == ALIASES {
                    return Err(Fault::DnsError.because("the chain of CNAME records is too long"));
                }
                aliases.push(Name::from_labels(target.iter()).map_err(|error| {
                    Fault::DnsError.because(format!("a CNAME's target is not a host name: {error}"))
                })?);
                (name, ttl) = (target.clone(), ttl.min(lifetime));
            }
            let wanted = |record: &Record| record.name == name && record.record_type() == record_type;
            let found: Vec<_> = records.into_iter().filter(wanted).take(RECORDS).collect();
            if found.is_empty() && aliases.len() > asked {
                continue;
            }
            let ttl = found.iter().map(|record| record.ttl).min().unwrap_or(TTL_ABSENT).min(ttl);
            let addresses = found.iter().filter_map(|record| record.data.ip_addr()).collect();
            let others = found.into_iter().map(|record| record.data).filter(|data| data.ip_addr().is_none()).collect();
            return Ok(Answer { aliases, addresses, others, ..Answer::empty(true, ttl) });
        }
    }

    async fn ask(&self, name: rr::Name, record_type: RecordType) -> Result<Vec<Record>, NetError> {
        let response =
            self.servers.lookup(Query::query(name, record_type), DnsRequestOptions::default()).first_answer().await?;
        Ok(DnsError::from_response(response)?.into_message().answers)
    }
}
