//! The commands of docs/review.md, as they are written there.

use outgate_tests::{Lab, Launch, allow};

use crate::{documented, sh};

#[test]
fn the_walk_leads_from_init_to_a_verified_receipt() {
    let lab = Lab::new();
    // The origin is on loopback, which the address guard refuses, so a second outgate plays a company proxy to it.
    let origin = lab.origin("api.example.com", Some(lab.ca.server("api.example.com", &["http/1.1"])));
    let company = Launch::new(&lab).flag("--manifest", lab.write("company.yaml", allow(&[origin.rule("")]))).start();
    let url = origin.url("/v1/builds/7");
    lab.write("build.sh", format!("#!/bin/sh\ncurl -fsS {url}\n"));

    let setup = format!(
        "chmod +x build.sh; export OUTGATE_RESOLVER={} OUTGATE_UPSTREAM_PROXY=http://{} OUTGATE_UPSTREAM_CA=origin-ca.pem\n",
        lab.resolver.address,
        company.address("proxy")
    );
    let output = sh(&lab, &(setup.clone() + &documented("sh"))).ok();
    assert_eq!(origin.seen(), ["GET /v1/builds/7"; 2]);
    assert!(output.contains("1 of 1 allow rule used") && output.contains("Signed by"), "{output}");
    assert!(lab.read("outgate.yaml").contains("methods: [GET]") && lab.read("report.html").contains("api.example.com"));
    sh(&lab, &format!("{setup}outgate run -- curl -fsS -X DELETE {url}")).exits(22);
    assert_eq!(origin.seen().len(), 2);
}
