//! The operator's side of a lab: the control socket, used through the real commands.

use serde_json::Value;

use crate::{Finished, Lab, Launch, eventually};

const SOCKET: &str = "control.sock";

impl Lab {
    /// Like [`Lab::launch`], with a control socket.
    pub fn controlled(&self, manifest: &str) -> Launch<'_> {
        self.launch(manifest).flag("--control-socket", SOCKET)
    }

    /// Runs `outgate ARGS` against that socket.
    #[track_caller]
    pub fn control(&self, args: &[&str]) -> Finished {
        self.run(&[args, &["--control-socket", SOCKET]].concat())
    }

    /// What `approvals` or `status` lists.
    #[track_caller]
    pub fn listed(&self, command: &str) -> Vec<Value> {
        serde_json::from_str(&self.control(&[command, "--json"]).ok()).unwrap()
    }

    /// Waits for an approval for which this many requests are held, and gives its id and its listing.
    #[track_caller]
    pub fn awaiting(&self, held: u64) -> (String, Value) {
        let mut found = None;
        eventually("a request awaits approval", || {
            found = self.listed("approvals").into_iter().find(|waiting| waiting["held"] == held);
            found.is_some()
        });
        found.map(|waiting| (waiting["id"].as_str().unwrap().to_owned(), waiting)).unwrap()
    }

    /// Runs `client` while the request that it sends is answered with `approve` or `reject`. Also gives its listing.
    #[track_caller]
    pub fn answering<T: Send>(&self, verb: &str, client: impl FnOnce() -> T + Send) -> (T, Value) {
        std::thread::scope(|scope| {
            let client = scope.spawn(client);
            let (id, waiting) = self.awaiting(1);
            self.control(&[verb, &id]).ok();
            (client.join().unwrap(), waiting)
        })
    }
}
