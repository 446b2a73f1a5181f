//! Which events a review looks at. An empty list lets all through; every list that is given must hold.

use jiff::Timestamp;
use outgate_policy::Reason;

use crate::Event;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// In lower case. A name stands for itself and the names below it; `*.name` and `**.name` for those below alone.
    pub hosts: Vec<String>,
    pub reasons: Vec<Reason>,
    pub runs: Vec<String>,
    pub tenants: Vec<String>,
}

impl Filter {
    pub fn admits(&self, event: &Event) -> bool {
        fn holds<T>(wanted: &[T], test: impl Fn(&T) -> bool) -> bool {
            wanted.is_empty() || wanted.iter().any(test)
        }
        self.since.is_none_or(|since| event.time >= since)
            && self.until.is_none_or(|until| event.time < until)
            && holds(&self.hosts, |wanted| is_within(&event.destination(), wanted))
            && holds(&self.reasons, |&reason| event.reason == Some(reason))
            && holds(&self.runs, |run| **run == *event.run_id)
            && holds(&self.tenants, |tenant| event.tenant.as_deref() == Some(tenant))
    }

    /// Each condition in words, so that a report can say what it leaves out.
    pub fn conditions(&self) -> Vec<String> {
        let list = |name: &str, values: String| (!values.is_empty()).then(|| format!("{name} {values}"));
        let all = [
            self.since.map(|time| format!("since {}", crate::text::moment(time))),
            self.until.map(|time| format!("until {}", crate::text::moment(time))),
            list("host", self.hosts.join(", ")),
            list("reason", crate::text::joined(&self.reasons)),
            list("run", self.runs.join(", ")),
            list("tenant", self.tenants.join(", ")),
        ];
        all.into_iter().flatten().collect()
    }
}

fn is_within(host: &str, wanted: &str) -> bool {
    let below = wanted.trim_start_matches('*');
    host.strip_suffix(below).is_some_and(|rest| below != wanted || rest.is_empty() || rest.ends_with('.'))
}
