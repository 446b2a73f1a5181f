//! Mock hosts on their standard ports, and a shell whose only settings are those that `outgate env` prints.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};

use outgate_tests::{Finished, Lab, Origin, Outgate, Request, Response, allow, binary, finish, json};

/// A loopback address that no other test uses, so that each can have ports 443, 80 and 53.
pub(crate) fn own_address() -> String {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let routes = std::fs::read_to_string("/proc/self/net/route").unwrap();
    assert!(routes.lines().count() <= 1, "this suite needs a network with no route out: run tests/clients.sh");
    format!("127.0.1.{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A host that serves the lab's folder of the same name, in TLS on 443 or in the clear on 80.
pub(crate) fn host(lab: &Lab, name: &str, port: u16) -> Origin {
    let address = own_address();
    lab.resolver.add(name, &[&address]);
    let tls = (port == 443).then(|| lab.ca.server(name, &["h2", "http/1.1"]));
    let origin = Origin::bind(name, &format!("{address}:{port}"), tls);
    let root = lab.path(name);
    origin.on(move |request| files(&root, request));
    origin
}

/// Reads come from `root`, and any write is accepted.
pub(crate) fn files(root: &Path, request: &Request) -> Response {
    if is_write(request) {
        return Response::ok("{}").header("Content-Type", "application/json");
    }
    let path = root.join(request.path().replace("%2f", "/").replace("%21", "!").trim_start_matches('/'));
    let pages = [(path.join("index.html"), "text/html"), (path.join("index.json"), "application/json")];
    pages
        .into_iter()
        .chain([(path, "application/octet-stream")])
        .find_map(|(path, kind)| Some(Response::ok(std::fs::read(path).ok()?).header("Content-Type", kind)))
        .unwrap_or_else(|| Response::new(404))
}

fn is_write(request: &Request) -> bool {
    !["GET", "HEAD"].contains(&&*request.method)
}

/// `METHOD path` of each request that was not a GET or HEAD.
pub(crate) fn writes(origin: &Origin) -> Vec<String> {
    let requests = origin.requests.all().into_iter().filter(is_write);
    requests.map(|request| format!("{} {}", request.method, request.path())).collect()
}

/// Runs a script in the lab's folder, with no proxy: to prepare what a registry holds.
#[track_caller]
pub(crate) fn shell(lab: &Lab, script: &str) -> Finished {
    let mut bash = Command::new("bash");
    // The toolchain itself comes first, because rustup's stand-ins need the real home folder.
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    bash.env_clear().env("PATH", format!("{toolchain}:{}", std::env::var("PATH").unwrap()));
    bash.env("HOME", lab.path("")).env("LANG", "C.UTF-8").current_dir(lab.path("")).stdin(Stdio::null());
    finish(bash.args(["-euo", "pipefail", "-c", script]))
}

/// A user whose traffic goes through outgate.
pub(crate) struct User<'a> {
    pub(crate) lab: &'a Lab,
    pub(crate) outgate: Outgate,
}

impl<'a> User<'a> {
    #[track_caller]
    pub(crate) fn allowed(lab: &'a Lab, rules: &[String]) -> Self {
        Self { lab, outgate: lab.serve(&allow(rules)) }
    }

    #[track_caller]
    pub(crate) fn allow_instead(&self, rules: &[String]) {
        self.outgate.reload(|| self.lab.write("outgate.yaml", allow(rules)));
    }

    #[track_caller]
    pub(crate) fn run(&self, script: &str) -> Finished {
        let (outgate, proxy) = (binary().display(), self.outgate.address("proxy"));
        shell(self.lab, &format!("eval \"$('{outgate}' env --listen {proxy} --ca-dir ca)\"\n{script}"))
    }

    /// Runs a script that must succeed without one denial, and gives its output.
    #[track_caller]
    pub(crate) fn succeeds(&self, script: &str) -> String {
        let denials = || self.outgate.metric("outgate_denials_total", &[]);
        let before = denials();
        let output = self.run(script).ok();
        assert_eq!(denials(), before, "something was denied");
        output
    }

    /// Runs a script that must fail because outgate denied a request with this method.
    #[track_caller]
    pub(crate) fn is_refused(&self, script: &str, method: &str) {
        let finished = self.run(script);
        assert_ne!(finished.code, Some(0), "{finished:?}");
        eprintln!("{finished:?}");
        self.outgate.event(json!({"decision": "deny", "method": method}));
    }
}
