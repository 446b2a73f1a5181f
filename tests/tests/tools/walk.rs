//! The commands of docs/review.md, as they are written there.

use outgate_tests::{Lab, Origin};

use crate::{documented, sh};

/// Public by its class, and on this namespace's own loopback.
const ADDRESS: &str = "93.184.215.14";

#[test]
fn the_walk_leads_from_init_to_a_verified_receipt() {
    let lab = Lab::new();
    let routes = sh(&lab, "ip route; ip -6 route show default").ok();
    assert_eq!(routes, "", "this test needs a namespace with no route out: run tests/tools.sh");
    sh(&lab, &format!("ip address add {ADDRESS}/32 dev lo")).ok();
    lab.resolver.add("api.example.com", &[ADDRESS]);
    let tls = lab.ca.server("api.example.com", &["http/1.1"]);
    let origin = Origin::bind("api.example.com", &format!("{ADDRESS}:443"), Some(tls));
    lab.write("build.sh", "#!/bin/sh\ncurl -fsS https://api.example.com/v1/builds/7\n");

    let setup = format!(
        "chmod +x build.sh; export OUTGATE_RESOLVER={} OUTGATE_UPSTREAM_CA=origin-ca.pem\n",
        lab.resolver.address
    );
    let output = sh(&lab, &(setup.clone() + &documented("sh"))).ok();
    assert_eq!(origin.seen(), ["GET /v1/builds/7"; 2]);
    assert!(output.contains("1 of 1 allow rule used") && output.contains("Signed by"), "{output}");
    assert!(lab.read("outgate.yaml").contains("methods: [GET]") && lab.read("report.html").contains("api.example.com"));
    sh(&lab, &(setup + "outgate run -- curl -fsS -X DELETE https://api.example.com/v1/builds/7")).exits(22);
    assert_eq!(origin.seen().len(), 2);
}
