//! How many distinct denials are written in full. A flood spends the share of its own domain, and the first denial
//! under each domain has a share apart, so only a flood of whole domains can keep one from being named.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::bounds::{FOLD_DOMAINS, FOLD_LINES, FOLD_SHARE_COUNT};

/// Token buckets, by cause and scope.
#[derive(Default)]
pub(crate) struct Shares(HashMap<String, Share>);

struct Share {
    left: f32,
    refilled: Instant,
}

/// A share's key, with what it holds and what it gains each second.
type Claim = (String, (f32, f32));

impl Shares {
    pub(crate) fn has_named(&self, cause: &str, domain: &str) -> bool {
        self.0.contains_key(&key(cause, "domain ", domain))
    }

    /// Pays for a further line under a domain that has been named.
    pub(crate) fn take_line(&mut self, cause: &str, domain: &str, weight: usize, now: Instant) -> bool {
        let [one, all] = FOLD_LINES;
        self.take([(key(cause, "domain ", domain), one), (key(cause, "lines", ""), all)], weight, now).is_ok()
    }

    /// Pays for a line that names a domain. The error is the public suffix whose share ran out, if it was only that.
    pub(crate) fn take_domain<'a>(
        &mut self,
        cause: &str,
        domain: &'a str,
        weight: usize,
        now: Instant,
    ) -> Result<(), Option<&'a str>> {
        let is_name = domain.parse::<IpAddr>().is_err();
        let suffix = domain.split_once('.').filter(|_| is_name).map(|(_, suffix)| suffix);
        let [one, all] = FOLD_DOMAINS;
        let claims = [(key(cause, "suffix ", suffix.unwrap_or_default()), one), (key(cause, "domains", ""), all)];
        self.take(claims, weight, now).map_err(|spent| suffix.filter(|_| spent == 0))?;
        if self.0.len() < FOLD_SHARE_COUNT {
            let [(most, _), _] = FOLD_LINES;
            self.0.entry(key(cause, "domain ", domain)).or_insert(Share { left: most - weight as f32, refilled: now });
        }
        Ok(())
    }

    /// Takes from the narrow and the wide share, or from neither and says which is spent.
    fn take(&mut self, claims: [Claim; 2], weight: usize, now: Instant) -> Result<(), usize> {
        for (index, (key, (most, rate))) in claims.iter().enumerate() {
            let Some(share) = self.0.get_mut(key) else { continue };
            share.left = (share.left + rate * (now - share.refilled).as_secs_f32()).min(*most);
            share.refilled = now;
            if share.left < 1.0 {
                return Err(index);
            }
        }
        // Wide shares are few, as a client cannot make up a cause.
        for ((key, (most, _)), is_wide) in claims.into_iter().zip([false, true]) {
            if is_wide || self.0.len() < FOLD_SHARE_COUNT || self.0.contains_key(&key) {
                self.0.entry(key).or_insert(Share { left: most, refilled: now }).left -= weight as f32;
            }
        }
        Ok(())
    }

    /// Forgets the shares that have had time to fill.
    pub(crate) fn prune(&mut self, now: Instant) {
        let slowest = FOLD_LINES.iter().chain(&FOLD_DOMAINS).map(|(most, rate)| most / rate).fold(0.0, f32::max);
        self.0.retain(|_, share| now - share.refilled < Duration::from_secs_f32(slowest));
    }
}

fn key(cause: &str, kind: &str, scope: &str) -> String {
    [cause, kind, scope].concat()
}
