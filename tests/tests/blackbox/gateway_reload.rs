//! Each file in a gateway's folder is a tenant that comes, changes and goes by itself.

use std::fs;

use outgate_tests::{Lab, Origin, Outgate, Wire, eventually, json};

use super::gateway::{LOGIN, by, connect, gateway, manifest};

fn tunnel(outgate: &Outgate, lab: &Lab, tenant: &str, origin: &Origin) -> Wire {
    let mut wire = outgate.client();
    wire.ask(connect(tenant, origin)).assert_status(200);
    let mut wire = wire.tls(&origin.name, &lab.ca.trust());
    wire.ask(origin.get("/")).assert_status(200);
    wire
}

#[test]
fn a_broken_manifest_keeps_its_last_good_one_and_holds_up_no_other() {
    let lab = Lab::new();
    let (old, new) = (lab.http("old.test"), lab.http("new.test"));
    let outgate = gateway(&lab, &["red", "blue"].map(|name| (name, manifest(LOGIN, &[&old])))).start();

    lab.write("tenants/red.yaml", "version: 1\nnetwrok: {}\n");
    lab.write("tenants/blue.yaml", manifest(LOGIN, &[&new]));

    outgate.event(json!({"action": "reload_failed", "tenant": "red"}));
    outgate.event(json!({"action": "reload", "tenant": "blue"}));
    outgate.ask(by("red", old.get("/"))).assert_status(200);
    outgate.ask(by("blue", old.get("/"))).assert_denied("host_not_allowed");
    outgate.ask(by("blue", new.get("/"))).assert_status(200);
}

#[test]
fn a_new_file_adds_a_tenant_and_a_removed_one_ends_its_tunnels_alone() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    let outgate = gateway(&lab, &[("red", manifest(LOGIN, &[&origin]))]).start();
    outgate.client().ask(connect("blue", &origin)).assert_denied("unknown_client");

    lab.write("tenants/blue.yml", manifest(LOGIN, &[&origin]));
    outgate.event(json!({"action": "reload", "tenant": "blue"}));
    let [mut red, mut blue] = ["red", "blue"].map(|tenant| tunnel(&outgate, &lab, tenant, &origin));
    fs::remove_file(lab.path("tenants/red.yaml")).unwrap();

    outgate.event(json!({"action": "tenant_removed", "tenant": "red"}));
    red.assert_closed();
    blue.ask(origin.get("/")).assert_status(200);
    outgate.client().ask(connect("red", &origin)).assert_denied("unknown_client");
}

#[test]
fn a_password_that_is_withdrawn_stops_working_on_an_open_connection() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = gateway(&lab, &[("red", manifest(LOGIN, &[&origin]))]).start();
    let mut client = outgate.client();
    client.ask(by("red", origin.get("/"))).assert_status(200);

    outgate.reload(|| lab.write("tenants/red.yaml", manifest("certificate_names: [red.test]", &[&origin])));

    client.ask(by("red", origin.get("/"))).assert_denied("unknown_client");
}

/// The kubelet writes every key of a ConfigMap anew when one changes, and then swaps a link.
#[test]
fn a_config_maps_update_reloads_only_the_tenant_that_changed() {
    let lab = Lab::new();
    let (old, new) = (lab.http("old.test"), lab.http("new.test"));
    let link = |target: &str, name: &str| {
        std::os::unix::fs::symlink(target, lab.path("link")).unwrap();
        fs::rename(lab.path("link"), lab.path("tenants").join(name)).unwrap();
    };
    for (version, blues) in [("..1", &old), ("..2", &new)] {
        lab.write(&format!("tenants/{version}/red.yaml"), manifest(LOGIN, &[&old]));
        lab.write(&format!("tenants/{version}/blue.yaml"), manifest(LOGIN, &[blues]));
    }
    link("..1", "..data");
    ["red.yaml", "blue.yaml"].iter().for_each(|name| link(&format!("..data/{name}"), name));
    let mut outgate = gateway(&lab, &[]).start();

    link("..2", "..data");
    outgate.event(json!({"action": "reload", "tenant": "blue"}));
    // A later change shows that the poll has been round again.
    lab.write("tenants/green.yaml", manifest(LOGIN, &[]));
    outgate.event(json!({"action": "reload", "tenant": "green"}));

    outgate.ask(by("blue", new.get("/"))).assert_status(200);
    outgate.stop();
    assert_eq!(outgate.count(json!({"action": "reload", "tenant": "red"})), 0);
}

#[test]
fn two_files_for_one_tenant_are_that_tenants_fault_alone() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = gateway(&lab, &["red", "blue"].map(|name| (name, manifest(LOGIN, &[&origin])))).start();

    lab.write("tenants/red.yml", manifest(LOGIN, &[]));
    outgate.said("are both manifests for the tenant red");
    fs::remove_file(lab.path("tenants/blue.yaml")).unwrap();

    outgate.event(json!({"action": "tenant_removed", "tenant": "blue"}));
    outgate.ask(by("red", origin.get("/"))).assert_status(200);
    assert!(gateway(&lab, &[]).refused().stderr.contains("are both manifests for the tenant red"));

    fs::remove_file(lab.path("tenants/red.yaml")).unwrap();
    eventually("the other file is in force", || outgate.ask(by("red", origin.get("/"))).status == 403);
}

#[test]
fn a_folder_that_cannot_be_read_is_reported_and_changes_nothing() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = gateway(&lab, &[("red", manifest(LOGIN, &[&origin]))]).start();

    fs::rename(lab.path("tenants"), lab.path("away")).unwrap();

    outgate.said("no tenant is added or removed");
    outgate.ask(by("red", origin.get("/"))).assert_status(200);
}

#[test]
fn one_bad_manifest_stops_the_start() {
    let lab = Lab::new();
    let refused = gateway(&lab, &[("red", manifest(LOGIN, &[])), ("blue", "version: 7\n".to_owned())]).refused();
    assert!(refused.stderr.contains("blue.yaml is not valid"), "{refused:?}");
}

#[test]
fn a_password_that_is_withdrawn_ends_its_tunnels_and_no_others() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = gateway(&lab, &[("red", manifest(LOGIN, &[&origin])), ("blue", manifest(LOGIN, &[&origin]))]).start();
    let [mut red, mut blue] = ["red", "blue"].map(|tenant| {
        let mut client = outgate.client();
        client.ask(super::gateway::connect(tenant, &origin)).assert_status(200);
        let mut tunnel = client.into_tunnel();
        tunnel.ask(origin.get("/")).assert_status(200);
        tunnel
    });

    let other = format!("password_sha256: [\"{}\"]", "ab".repeat(32));
    outgate.reload(|| lab.write("tenants/red.yaml", manifest(&other, &[&origin])));

    red.assert_closed();
    outgate.event(json!({"tenant": "red", "kind": "close", "reason": "unknown_client"}));
    blue.ask(origin.get("/")).assert_status(200);
}
