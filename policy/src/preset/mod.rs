//! Presets tell a protocol's downloads from its publishes, since some reads use POST and some writes open with GET.

mod forge;
mod lfs;
mod table;

use std::fmt;
use std::sync::LazyLock;

use crate::manifest::keywords;
use crate::request::{Admitted, Parsed};
use crate::{Access, PathPattern, QueryPattern, Reason};

keywords! {
    /// The methods and paths of a package or source protocol.
    Preset {
        Npm = "npm",
        Pypi = "pypi",
        Cargo = "cargo",
        Go = "go",
        Maven = "maven",
        Apt = "apt",
        Oci = "oci",
        Git = "git",
    }
}

/// One kind of request in a preset.
#[derive(Clone, Debug)]
pub struct Route {
    pub access: Access,
    pub methods: &'static [&'static str],
    pub paths: Vec<PathPattern>,
    pub query: Option<QueryPattern>,
    /// The body must be an LFS batch call that downloads.
    pub lfs_download: bool,
}

impl Preset {
    pub fn routes(self) -> &'static [Route] {
        static ROUTES: LazyLock<Vec<Vec<Route>>> =
            LazyLock::new(|| Preset::ALL.iter().map(|&p| table::routes(p)).collect());
        ROUTES.get(self as usize).map_or(&[], Vec::as_slice)
    }

    /// apt asks a flat repository for `/./Release`, and both tools double the slash after a base URL.
    pub(crate) fn sends_slack_paths(self) -> bool {
        matches!(self, Preset::Apt | Preset::Maven)
    }

    pub(crate) fn admits(self, request: &Parsed<'_>, access: Access) -> Result<Admitted, Reason> {
        let mut admitted = Admitted::default();
        for method in request.methods() {
            admitted.needs_body |= self.admits_method(request, method, access)?.needs_body;
        }
        Ok(admitted)
    }

    fn admits_method(self, request: &Parsed<'_>, method: &str, access: Access) -> Result<Admitted, Reason> {
        let routes = || self.routes().iter().filter(|route| route.methods.contains(&method));
        let mut publishes = routes().filter(|route| route.access == Access::Publish);
        if access == Access::Publish && publishes.clone().any(|route| route.holds(request)) {
            return Ok(Admitted::default());
        }
        let refusal = if crate::manifest::is_read(method) && routes().next().is_some() {
            Reason::PathNotAllowed
        } else {
            Reason::MethodNotAllowed
        };
        let download =
            routes().find(|route| route.access == Access::Download && route.holds(request)).ok_or(refusal)?;
        match request.request.body {
            _ if !crate::manifest::is_read(method) && forge::could_write(request) => Err(refusal),
            None if download.lfs_download => Ok(Admitted { needs_body: true }),
            Some(body) if download.lfs_download => lfs::is_download(body).then(Admitted::default).ok_or(refusal),
            _ if access == Access::Download && publishes.any(|route| route.touches(request)) => Err(refusal),
            _ => Ok(Admitted::default()),
        }
    }

    /// Whether any server could take the request for one of this preset's.
    pub(crate) fn touches(self, request: &Parsed<'_>, access: Access) -> bool {
        let sent =
            |route: &Route| request.methods().any(|sent| route.methods.iter().any(|m| m.eq_ignore_ascii_case(sent)));
        self.routes().iter().any(|route| route.access <= access && sent(route) && route.touches(request))
    }
}

impl Route {
    fn new(access: Access, methods: &'static [&'static str], paths: &[&str]) -> Route {
        let paths = paths.iter().map(|path| PathPattern::new(path)).collect();
        Route { access, methods, paths, query: None, lfs_download: false }
    }

    fn with_query(self, key: &str, value: &str) -> Route {
        Route { query: Some(QueryPattern { key: key.into(), values: vec![value.into()] }), ..self }
    }

    fn with_lfs_download(self) -> Route {
        Route { lfs_download: true, ..self }
    }

    fn holds(&self, request: &Parsed<'_>) -> bool {
        request.path.within(&self.paths) && self.query.as_ref().is_none_or(|query| query.holds(request.query()))
    }

    fn touches(&self, request: &Parsed<'_>) -> bool {
        self.query.as_ref().is_none_or(|query| query.touches(request.query())) && request.path.touch(&self.paths)
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.methods.join(","))?;
        self.paths.iter().try_for_each(|path| write!(f, " {path}"))?;
        self.query.iter().try_for_each(|query| write!(f, "?{query}"))?;
        f.write_str(if self.lfs_download { " (with \"operation\": \"download\")" } else { "" })
    }
}
