//! One test's own world: a resolver, a certificate authority and a scratch folder. Tests share nothing.

use std::path::PathBuf;

use rustls::ServerConfig;
use tempfile::TempDir;

use crate::{Authority, Finished, Journal, Launch, Origin, Outgate, Resolver, command, finish};

pub struct Lab {
    pub resolver: Resolver,
    /// Signs the origins' certificates. outgate is given it as `--upstream-ca`.
    pub ca: Authority,
    folder: TempDir,
}

/// A manifest of allow rules. It ends inside `network`, so more keys can be appended: `+ "  inspect: all\n"`.
pub fn allow(rules: &[impl AsRef<str>]) -> String {
    let rules: Vec<&str> = rules.iter().map(AsRef::as_ref).collect();
    format!("version: 1\nnetwork:\n  allow: [{}]\n", rules.join(", "))
}

impl Lab {
    #[expect(clippy::new_without_default, reason = "it binds sockets and makes a folder")]
    pub fn new() -> Self {
        let lab = Self { resolver: Resolver::default(), ca: Authority::default(), folder: TempDir::new().unwrap() };
        lab.write("origin-ca.pem", lab.ca.pem());
        lab
    }

    /// A cleartext origin that `name` resolves to.
    pub fn http(&self, name: &str) -> Origin {
        self.origin(name, None)
    }

    /// A TLS origin that speaks only HTTP/1.1.
    pub fn https(&self, name: &str) -> Origin {
        self.origin(name, Some(self.ca.server(name, &["http/1.1"])))
    }

    /// A TLS origin that prefers HTTP/2.
    pub fn http2(&self, name: &str) -> Origin {
        self.origin(name, Some(self.ca.server(name, &["h2", "http/1.1"])))
    }

    /// A raw TCP origin that sends back what it gets.
    pub fn echo(&self, name: &str) -> Origin {
        let origin = self.http(name);
        origin.on_wire(|mut wire| {
            loop {
                let bytes = wire.some();
                if bytes.is_empty() || wire.try_send(bytes).is_err() {
                    break;
                }
            }
        });
        origin
    }

    /// A raw TCP origin that says nothing, and notes all that each connection brought once it has ended.
    pub fn sink(&self, name: &str) -> (Origin, Journal<Vec<u8>>) {
        let (origin, received) = (self.http(name), Journal::default());
        let journal = received.clone();
        origin.on_wire(move |mut wire| journal.push(wire.rest()));
        (origin, received)
    }

    pub fn origin(&self, name: &str, tls: Option<ServerConfig>) -> Origin {
        self.resolver.add(name, &["127.0.0.1"]);
        Origin::bind(name, "127.0.0.1:0", tls)
    }

    /// Starts `outgate serve` on this manifest and waits until it is ready.
    #[track_caller]
    pub fn serve(&self, manifest: &str) -> Outgate {
        self.launch(manifest).start()
    }

    /// Writes the manifest to `outgate.yaml`, and gives a `serve` whose flags can still be changed.
    pub fn launch(&self, manifest: &str) -> Launch<'_> {
        Launch::new(self).flag("--manifest", self.write("outgate.yaml", manifest))
    }

    /// Runs `outgate ARGS` in the scratch folder.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Finished {
        finish(command(args).current_dir(self.path("")).env("HOME", self.path("")))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Puts a file in the scratch folder, by rename, so that a watcher never sees half of it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let (draft, path) = (self.path(".draft"), self.path(name));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&draft, content).and_then(|()| std::fs::rename(&draft, &path)).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }
}
