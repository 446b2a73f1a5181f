//! The `identity` section. It says where secrets come from, and never holds one.

use std::path::PathBuf;

use ipnet::IpNet;

use super::Ports;
use crate::{Host, HostPattern};

/// Who the workload is, and what it is lent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    /// Which environment variables the workload gets.
    pub environment: Option<Environment>,
    /// The variables passed on under `environment: allowlist`.
    pub variables: Vec<String>,
    pub credentials: Vec<Credential>,
    pub capabilities: Vec<Capability>,
    pub clients: Clients,
}

keywords! {
    Environment {
        Allowlist = "allowlist",
        Inherit = "inherit",
    }
}

/// How a gateway knows this tenant.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Clients {
    /// SHA-256 digests of proxy passwords, in hex.
    pub password_sha256: Vec<String>,
    /// Names in client certificates.
    pub certificate_names: Vec<String>,
    /// Ranges that clients connect from.
    pub sources: Vec<IpNet>,
}

impl Clients {
    pub fn is_empty(&self) -> bool {
        self.password_sha256.is_empty() && self.certificate_names.is_empty() && self.sources.is_empty()
    }
}

/// A secret that outgate adds to requests, so that the workload never holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    /// Its name in events.
    pub name: String,
    pub source: CredentialSource,
    /// The source before a file was joined to the manifest's folder, which differs between checkouts.
    pub(crate) source_as_written: CredentialSource,
    /// The variable in which the workload gets a placeholder.
    pub variable: Option<String>,
    /// Where the placeholder is swapped, besides the hosts of capabilities that name this credential.
    pub hosts: Vec<HostPattern>,
    /// A query parameter in which it is also swapped.
    pub query_parameter: Option<String>,
    /// Let other credentials reach these hosts.
    pub allow_foreign: bool,
}

impl Credential {
    /// A placeholder is this, and [`Self::PLACEHOLDER_BYTES`] in hex.
    pub const PLACEHOLDER_START: &str = "outgate_";
    pub const PLACEHOLDER_BYTES: usize = 20;
    pub const PLACEHOLDER_VARIABLE: &str = "OUTGATE_PLACEHOLDER_";

    /// The variable that tells `serve` which placeholder to expect.
    pub fn placeholder_variable(&self) -> String {
        let name = self.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_ascii_uppercase();
        format!("{}{name}", Self::PLACEHOLDER_VARIABLE)
    }

    /// The placeholder that these random bytes make.
    pub fn placeholder(random: &[u8]) -> String {
        Self::PLACEHOLDER_START.to_owned() + &crate::hex(random.get(..Self::PLACEHOLDER_BYTES).unwrap_or(random))
    }

    pub fn is_placeholder(text: &str) -> bool {
        let is_hex = |digits: &str| digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        text.strip_prefix(Self::PLACEHOLDER_START)
            .is_some_and(|digits| digits.len() == 2 * Self::PLACEHOLDER_BYTES && is_hex(digits))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CredentialSource {
    Env(String),
    /// Already joined to the manifest's folder.
    File(PathBuf),
    Command {
        argv: Vec<String>,
        ttl_seconds: Option<u64>,
    },
}

impl std::fmt::Display for CredentialSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            CredentialSource::Env(name) => write!(f, "the variable {name}"),
            CredentialSource::File(path) => write!(f, "the file {}", path.display()),
            // The arguments may hold a secret of their own.
            CredentialSource::Command { argv, .. } => {
                write!(f, "the output of {}", argv.first().map_or("", String::as_str))
            }
        }
    }
}

/// Named actions on one repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capability {
    pub r#type: CapabilityType,
    /// `owner/name`.
    pub repository: String,
    /// The git host. By default, github.com.
    pub host: Host,
    /// The REST host. By default, api.github.com for github.com, and otherwise `host`.
    pub api_host: Host,
    /// By default, 443.
    pub ports: Ports,
    /// Non-public ranges that the two hosts may resolve into.
    pub addresses: Vec<IpNet>,
    /// The name of the credential to use. Other capabilities cannot use it unless they name it too.
    pub credential: Option<String>,
    pub actions: Vec<Action>,
    /// Patterns of the branches that may be changed. By default, any.
    pub branches: Vec<String>,
    pub expires_after_seconds: Option<u64>,
    /// The actions that wait for a person.
    pub require_approval_for: Vec<Action>,
    /// How many people must approve. By default, 1.
    pub approvers: u8,
}

keywords! {
    CapabilityType {
        SourceControl = "source_control",
    }
}

keywords! {
    Action {
        CreateBranch = "create_branch",
        PushBranch = "push_branch",
        DeleteBranch = "delete_branch",
        PushTag = "push_tag",
        CreatePullRequest = "create_pull_request",
        UpdatePullRequest = "update_pull_request",
        Comment = "comment",
        MergePullRequest = "merge_pull_request",
        Settings = "settings",
        GraphqlMutation = "graphql_mutation",
    }
}
