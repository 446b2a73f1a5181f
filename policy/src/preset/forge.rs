//! Keeps a download's POST from being a write. Routes are matched by how a path ends, and a forge's API takes a name of
//! the client's choosing there, and its arguments from the query.

use std::sync::LazyLock;

use crate::PathPattern;
use crate::request::Parsed;

/// The APIs and file editors of GitHub, GitLab, Gitea and its relatives, Bitbucket and Azure DevOps.
const APIS: [&str; 14] = [
    "/**/repos/*/*/contents/**",
    // A shorter path may be a registry's token service.
    "/**/api/v1/*/*/*/**",
    "/**/api/v3/*/*/**",
    "/**/api/v4/*/*/**",
    "/**/api/v5/*/*/**",
    "/**/-/create/**",
    "/**/-/wikis/**",
    "/**/_new/**",
    "/**/_edit/**",
    "/**/_upload/**",
    "/2.0/repositories/**",
    "/2.0/snippets/**",
    "/**/rest/api/**",
    "/**/_apis/**",
];
/// GitLab's npm registries, which lie within its API. A project may be named as `group%2Fname`.
const REGISTRIES: [&str; 4] = ["", "/projects/*", "/projects/*/*", "/groups/*/-"];

pub(super) fn could_write(request: &Parsed<'_>) -> bool {
    static PATTERNS: LazyLock<[Vec<PathPattern>; 2]> = LazyLock::new(|| {
        let audits = |root| REGISTRIES.map(|it| format!("{root}/api/v4{it}/packages/npm/-/npm/v1/security/**"));
        let audits = ["", "/*"].into_iter().flat_map(audits).map(|path| PathPattern::new(&path));
        [APIS.map(PathPattern::new).into(), audits.collect()]
    });
    let [apis, audits] = &*PATTERNS;
    !request.query().is_empty() || (request.path.touch(apis) && !request.path.within(audits))
}
