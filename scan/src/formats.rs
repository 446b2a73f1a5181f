//! Key formats that announce themselves by a prefix. Formats that ordinary requests carry, such as JSON Web Tokens,
//! and guesses from entropy are left out: a false alarm breaks an install.

/// Each format's name and regular expression.
pub const FORMATS: [(&str, &str); 16] = [
    // Host names are matched without case, and many of them begin with `asia`.
    ("aws-access-key", r"\b(?:AKIA|(?-i:ASIA))[A-Z0-9]{16}\b"),
    ("github-token", r"gh[pousr]_[A-Za-z0-9]{36}"),
    ("github-fine-grained-token", r"github_pat_[A-Za-z0-9_]{59}"),
    ("gitlab-token", r"glpat-[A-Za-z0-9_-]{20}"),
    ("npm-token", r"npm_[A-Za-z0-9]{36}\b"),
    ("pypi-token", r"pypi-AgE[A-Za-z0-9_-]{50}"),
    ("slack-token", r"xox[abeprs]-[0-9]{8,14}-[A-Za-z0-9-]{10}"),
    ("stripe-key", r"[sr]k_live_[A-Za-z0-9]{24}"),
    ("google-api-key", r"AIzaSy[A-Za-z0-9_-]{33}"),
    ("anthropic-key", r"sk-ant-[a-z]{3,5}[0-9]{2}-[A-Za-z0-9_-]{32}"),
    ("openai-key", r"sk-(?:proj|svcacct|admin)-[A-Za-z0-9_-]{40}"),
    ("hugging-face-token", r"\bhf_[A-Za-z]{34}\b"),
    ("sendgrid-key", r"\bSG\.[A-Za-z0-9_-]{22}\.[A-Za-z0-9_-]{43}"),
    ("vault-token", r"\bhvs\.[A-Za-z0-9_-]{24}"),
    ("age-key", r"AGE-SECRET-KEY-1[A-Z0-9]{58}"),
    ("private-key", r"-----BEGIN [A-Z0-9 ]{0,12}PRIVATE KEY(?: BLOCK)?-----"),
];
