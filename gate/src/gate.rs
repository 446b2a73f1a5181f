//! What all tenants share: the log, the resolver, the metrics, and the table of tenants itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use outgate_audit::{Event, Log};

use crate::chain::UpstreamProxy;
use crate::clock;
use crate::directory::Directory;
use crate::lend::Prepared;
use crate::metrics::Metrics;
use crate::own::OwnAddresses;
use crate::refusal::{Cause, Refusal};
use crate::resolver::Resolver;
use crate::seats::Seats;
use crate::tenant::Tenant;

/// How this process is set up. None of it changes on reload.
pub struct Settings {
    pub own: OwnAddresses,
    pub upstream_proxy: Option<UpstreamProxy>,
    /// Client connections at once.
    pub connections: usize,
    /// Policy denials are recorded as `would_deny` and let through.
    pub report_only: bool,
    /// Tenants have names, and no client is anyone's by default.
    pub gateway: bool,
    /// Connections are captured, so the names behind the addresses that we hand out must be remembered.
    pub capture: bool,
    /// Clients have a loopback of their own, so ours is handed out under stand-in addresses.
    pub sandboxed: bool,
}

pub struct Gate {
    pub(crate) settings: Settings,
    pub(crate) resolver: Resolver,
    pub(crate) directory: ArcSwap<Directory>,
    pub(crate) seats: Seats,
    log: Arc<Log>,
    metrics: Metrics,
}

impl Gate {
    /// How often [`Gate::tick`] should be called. Expiry is exact for new traffic, and this late for open connections.
    pub const TICK: Duration = Duration::from_millis(250);

    /// A gate with no tenant yet, which admits nobody.
    pub fn new(settings: Settings, resolver: Resolver, log: Arc<Log>) -> prometheus::Result<Arc<Self>> {
        clock::tick();
        let metrics = Metrics::new(settings.report_only)?;
        Ok(Arc::new(Self { settings, resolver, directory: ArcSwap::default(), seats: Seats::default(), log, metrics }))
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// The text for `/metrics`.
    pub fn render_metrics(&self) -> String {
        self.metrics.render(&self.log, self.open_connections(), self.directory.load().tenants.len())
    }

    pub fn open_connections(&self) -> usize {
        self.seats.taken()
    }

    pub fn tenants(&self) -> Vec<Arc<Tenant>> {
        self.directory.load().tenants.values().cloned().collect()
    }

    /// Puts policies in force, each atomically, and ends the connections that lost their grant. `None` removes a
    /// tenant. Outside a gateway, the one tenant's name is empty. Calls must not overlap.
    pub fn apply(&self, changes: impl IntoIterator<Item = (String, Option<Prepared>)>) {
        let mut tenants: BTreeMap<_, _> = self.directory.load().tenants.clone();
        for (name, policy) in changes {
            match (tenants.get(&name), policy) {
                (Some(tenant), Some(policy)) => tenant.reload(policy),
                (None, Some(policy)) => {
                    let tenant = Tenant::new(self.settings.gateway.then(|| name.as_str().into()), policy);
                    tenants.insert(name, tenant);
                }
                (_, None) => tenants.remove(&name).iter().for_each(|tenant| tenant.revoke()),
            }
        }
        self.directory.store(Arc::new(Directory::new(tenants, self.settings.gateway)));
    }

    /// Ends the connections whose time is up, and notices a log that blocks.
    pub fn tick(&self) {
        self.log.check();
        let now = clock::tick();
        self.directory.load().tenants.values().for_each(|tenant| tenant.tick(now));
    }

    /// Records something that happened to outgate itself.
    pub fn record_lifecycle(&self, event: Event) {
        self.log.record(&mut Event { time: Timestamp::now(), ..event });
    }

    /// Records a decision that no client asked for through a door, such as packets that the firewall refused.
    pub fn record_folded(&self, event: &mut Event) {
        event.time = Timestamp::now();
        self.metrics.count(event);
        self.log.record_folded(event);
    }

    pub(crate) fn refuse(&self, cause: Cause, mut event: Event) -> Refusal {
        cause.mark(&mut event);
        self.record_folded(&mut event);
        Refusal { cause, event: Box::new(event), retry_after: None }
    }
}
