//! How a connection is carried when the evaluator denied it and `--report-only` lets it through anyway.

use crate::{Handling, Policy, Question, Wire};

impl Policy {
    /// A credential's hosts are decrypted even then, as the rules on credentials stay in force.
    pub fn handling_unlisted(&self, question: &Question<'_>) -> Handling {
        match question.wire {
            _ if self.lent_hosts.contains(question.host) => Handling::Inspect,
            Some(Wire::Opaque) => Handling::Opaque,
            _ if self.manifest().network.inspects_all() => Handling::Inspect,
            _ => Handling::Tunnel,
        }
    }
}
