//! Refuses a name or a request's head for what it carries, before the name is resolved. `--report-only` waives none
//! of this, since a secret cannot be called back.

use outgate_audit::Event;
use outgate_policy::{Host, HostPattern, Policy, Reason, Rule, Wire};
use outgate_scan::{Hit, Sought};

use super::foreign::{holds_only_ours, is_credential_header, is_credential_parameter};
use super::loan::Loan;
use super::swap::{basic, replace, takes_credentials};
use super::vault::{Finding, Known, Vault};
use crate::admit::{Attempt, HttpAttempt};
use crate::client::{Client, Pass};
use crate::refusal::Refusal;
use crate::tenant::Live;

/// Methods whose answer is the request itself.
const ECHOING: [&str; 2] = ["TRACE", "TRACK"];
/// In a presigned URL these name the signer's key, which is no secret and not the client's to leave out.
const SIGNER_PARAMETERS: [&str; 2] = ["X-Amz-Credential", "AWSAccessKeyId"];
const SIGNER_BYTES: usize = 20;
/// Between the parts of a head, which no match reaches across.
const GAP: &[u8] = b"\n\n";

impl Client {
    /// `attempt` is none for a DNS question.
    #[inline]
    pub(crate) fn screen(
        &self,
        live: &Live,
        pass: Pass,
        host: &Host,
        attempt: Option<&Attempt>,
        event: impl FnOnce() -> Event,
    ) -> Result<(), Refusal> {
        let Some(vault) = &live.vault else { return Ok(()) };
        let rule = pass.rule().map(|rule| live.policy.rule(rule));
        vault.screen(rule, host, attempt, &live.policy).map_err(|found| {
            let (rule, detail) = (rule.map(|rule| rule.label().to_owned()), Some(found.detail));
            self.refuse(found.reason, Event { rule, credential: found.credential, detail, ..event() })
        })
    }
}

impl Vault {
    fn screen(
        &self,
        rule: Option<&Rule>,
        host: &Host,
        attempt: Option<&Attempt>,
        policy: &Policy,
    ) -> Result<(), Finding> {
        let (labels, http) = (chosen_labels(rule, host), attempt.and_then(|attempt| attempt.http));
        if labels.is_none() && http.is_none() {
            return Ok(());
        }
        let known = self.known();
        let sought = self.sought(&known, rule.map_or(&[], |rule| &rule.data));
        if let Some(hit) = labels.and_then(|labels| sought.find_in_name(labels)) {
            return Err(known.finding(&hit, "the host name"));
        }
        let Some(http) = http else { return Ok(()) };
        let here: Vec<_> = self.loans_to(host).collect();
        let mut methods = http.request.method_overrides.iter().map(String::as_str).chain([http.request.method]);
        let echoes = methods.any(|method| ECHOING.iter().any(|echoing| method.trim().eq_ignore_ascii_case(echoing)));
        let question = attempt.filter(|attempt| attempt.wire == Some(Wire::Tls) && !echoes).map(Attempt::question);
        let is_lent =
            |loan: &&Loan| question.is_some_and(|it| policy.lends(&loan.terms.name, &it, crate::clock::now()));
        let lent: Vec<_> = here.iter().copied().filter(is_lent).collect();
        Head { http, stripped: policy.strip_headers(), here: &here, lent: &lent }.screen(&known, &sought)
    }
}

/// The labels that the client chose, and not the manifest.
fn chosen_labels<'a>(rule: Option<&Rule>, host: &'a Host) -> Option<&'a str> {
    let Host::Name(name) = host else { return None };
    match rule.map(|rule| &rule.host) {
        Some(HostPattern::Exact(_) | HostPattern::Net(_)) => None,
        Some(HostPattern::Children(base) | HostPattern::Descendants(base)) => {
            name.as_str().strip_suffix(base.as_str())?.strip_suffix('.')
        }
        Some(HostPattern::Any) | None => Some(name.as_str()),
    }
}

struct Head<'a> {
    http: HttpAttempt<'a>,
    stripped: &'a [String],
    /// The loans to this host, and those of them that this request may use.
    here: &'a [&'a Loan],
    lent: &'a [&'a Loan],
}

impl Head<'_> {
    fn screen(&self, known: &Known, sought: &Sought) -> Result<(), Finding> {
        let takes_any = self.here.is_empty() || self.here.iter().any(|loan| loan.terms.allow_foreign);
        let (url, foreign_parameter) = self.url();
        let (mut names, mut values, mut logins, mut foreign_header) = (String::new(), Vec::new(), Vec::new(), None);
        for (name, value) in self.http.headers {
            let (name, value) = (name.as_str(), value.as_bytes());
            if matches!(name, "host" | "proxy-authorization") || self.stripped.iter().any(|other| other == name) {
                continue;
            }
            let is_login = !self.here.is_empty() && is_credential_header(name);
            if is_login && !holds_only_ours(value, self.lent) {
                foreign_header = Some(name);
            }
            let mut value = basic(value).map_or_else(|| value.to_vec(), |login| login.to_vec());
            for loan in self.lent.iter().filter(|_| takes_credentials(name)) {
                if let Some(without) = replace(&value, loan.placeholder.as_bytes(), b" ") {
                    value = without.to_vec();
                }
            }
            names.extend([name, "\n\n"]);
            // A key that the manifest lets this host have is no leak.
            if is_login && takes_any { &mut logins } else { &mut values }
                .extend([name.as_bytes(), b": ", &value, GAP].concat());
        }
        let found = (sought.find(url.as_bytes()).map(|hit| (hit, "the URL")))
            .or_else(|| sought.needles.find(&logins).map(|place| (Hit::Value(place), "a header")))
            .or_else(|| sought.find(&values).or_else(|| sought.find_in_name(&names)).map(|hit| (hit, "a header")));
        let foreign = (foreign_header.map(|name| format!("the header `{name}`")))
            .or_else(|| foreign_parameter.then(|| "the query".to_owned()))
            .filter(|_| !takes_any);
        match (found, foreign) {
            (Some((hit @ Hit::Value(_), part)), _) | (Some((hit, part)), None) => Err(known.finding(&hit, part)),
            (_, Some(part)) => Err(Finding {
                reason: Reason::ForeignCredential,
                credential: self.here.first().map(|loan| loan.terms.name.clone()),
                detail: format!("{part} holds a credential other than the placeholder; `allow_foreign` permits that"),
            }),
            (None, None) => Ok(()),
        }
    }

    /// The request's line without what belongs there, and whether its query holds a foreign credential.
    fn url(&self) -> (String, bool) {
        let request = &self.http.request;
        let (mut url, mut is_foreign) = (format!("{} {}", request.method, request.path), false);
        for (index, pair) in request.query.into_iter().flat_map(|query| query.split('&')).enumerate() {
            url.push(if index == 0 { '?' } else { '&' });
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            if self.lent.iter().any(|loan| loan.is_parameter(name, value)) {
                continue;
            }
            let mut readings = pair.split(';').filter_map(|pair| pair.split_once('='));
            is_foreign |= !self.here.is_empty()
                && readings.any(|(name, value)| !value.is_empty() && is_credential_parameter(name, self.here));
            let after_signer = value.get(SIGNER_BYTES..).filter(|_| SIGNER_PARAMETERS.contains(&name));
            url.push_str(
                after_signer.filter(|_| value.starts_with("AKIA") || value.starts_with("ASIA")).unwrap_or(pair),
            );
        }
        (url, is_foreign)
    }
}
