//! Two network namespaces joined by a veth pair: a pod, and a world that holds only this test's mocks.

use std::fs::File;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use outgate_tests::{Finished, Lab, finish};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::launch::{Running, bare, sh};

pub(crate) const PROXY: u32 = 1337;
pub(crate) const WORKLOAD: u32 = 1000;

/// The pod is 192.0.2.2 and 2001:db8::2. The world is .1 and ::1, and the pod's default route.
pub(crate) struct Pod {
    pub(crate) lab: Lab,
    name: String,
}

impl Pod {
    /// Moves this thread, and so the sockets and processes that it makes, into a new pod.
    pub(crate) fn enter() -> Self {
        static NUMBER: AtomicU32 = AtomicU32::new(0);
        let name = format!("pod{}", NUMBER.fetch_add(1, Ordering::Relaxed));
        let script = format!(
            "set -e; flock /run ip netns add {name}; flock /run ip netns add {name}-world
             ip -n {name} link add eth0 type veth peer eth0 netns {name}-world
             side() {{ ip -n $1 link set lo up; ip -n $1 link set eth0 up
                       ip -n $1 addr add 192.0.2.$2/24 dev eth0; ip -n $1 addr add 2001:db8::$2/64 dev eth0 nodad; }}
             side {name}-world 1; side {name} 2
             ip -n {name} route add default via 192.0.2.1; ip -n {name} route add default via 2001:db8::1"
        );
        finish(Command::new("sh").args(["-c", &script])).ok();
        join(&name);
        let lab = Lab::new();
        chown(lab.path(""), Some(PROXY), None).unwrap();
        finish(&mut bare(&lab, &sh("chmod 755 ."))).ok();
        Self { lab, name }
    }

    pub(crate) fn in_world<T>(&self, work: impl FnOnce() -> T) -> T {
        join(&format!("{}-world", self.name));
        let made = work();
        join(&self.name);
        made
    }

    /// A TCP and a UDP socket in the world, on both families, which nobody answers.
    pub(crate) fn mock(&self, port: u16) -> Mock {
        self.in_world(|| Mock(TcpListener::bind(("::", port)).unwrap(), UdpSocket::bind(("::", port)).unwrap()))
    }

    #[track_caller]
    pub(crate) fn as_user(&self, user: u32, words: &[String]) -> Finished {
        finish(bare(&self.lab, words).uid(user).gid(user))
    }

    #[track_caller]
    pub(crate) fn lock_down(&self) {
        self.lab.run(&["lockdown", "--proxy-uid", &PROXY.to_string()]).ok();
    }

    /// Starts the sidecar on the ports that `lockdown` assumes.
    #[track_caller]
    pub(crate) fn serve(&self, manifest: &str) -> Running {
        self.lab.write("outgate.yaml", manifest);
        let serve = format!(
            "exec outgate serve --resolver {} --transparent-listen 127.0.0.1:15001 --transparent-listen [::1]:15001 \
             --dns-listen 127.0.0.1:5353 --dns-listen [::1]:5353 2>&1",
            self.lab.resolver.address
        );
        let sidecar = Running::start(bare(&self.lab, &sh(&serve)).uid(PROXY).gid(PROXY));
        sidecar.lines.find("outgate is ready", |line| line.starts_with("outgate: ready"));
        sidecar
    }
}

fn join(name: &str) {
    let namespace = File::open(format!("/run/netns/{name}")).unwrap();
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
}

pub(crate) struct Mock(pub(crate) TcpListener, pub(crate) UdpSocket);

impl Mock {
    /// Whether a connection or a datagram is waiting.
    pub(crate) fn was_reached(&self) -> bool {
        self.0.set_nonblocking(true).and_then(|()| self.1.set_nonblocking(true)).unwrap();
        self.0.accept().is_ok() || self.1.recv(&mut [0]).is_ok()
    }
}
