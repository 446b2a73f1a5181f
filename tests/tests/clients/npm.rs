//! npm, with a scoped package, whose name travels with an encoded slash.

use outgate_tests::{Lab, json};

use crate::site::{User, host, shell, writes};

#[test]
fn npm_installs_and_audits_but_publishes_only_with_publish_access() {
    let lab = Lab::new();
    let registry = host(&lab, "npm.test", 443);
    for name in ["left-pad", "@acme/greet"] {
        let dist = json!({"tarball": format!("https://npm.test/{name}/-/package-1.0.0.tgz")});
        let version = json!({"name": name, "version": "1.0.0", "dist": dist});
        let listing = json!({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
        lab.write(&format!("npm.test/{name}/index.json"), listing.to_string());
        lab.write("package/package.json", version.to_string());
        shell(&lab, &format!("mkdir npm.test/{name}/-; tar czf npm.test/{name}/-/package-1.0.0.tgz package")).ok();
    }
    lab.write(".npmrc", "registry=https://npm.test/\n//npm.test/:_authToken=token\nupdate-notifier=false\n");
    lab.write("app/package.json", json!({"name": "@acme/app", "version": "1.0.0"}).to_string());
    let user = User::allowed(&lab, &[registry.rule("preset: npm")]);

    let audit = user.succeeds("cd app; npm install --no-audit left-pad @acme/greet; npm audit");
    assert!(lab.read("app/node_modules/@acme/greet/package.json").contains("@acme/greet"));
    assert!(registry.seen().contains(&"GET /@acme%2fgreet".into()));
    assert!(audit.contains("found 0 vulnerabilities"), "{audit}");

    user.is_refused("cd app; npm publish", "PUT");
    assert_eq!(writes(&registry), ["POST /-/npm/v1/security/advisories/bulk"]);

    user.allow_instead(&[registry.rule("preset: npm, access: publish")]);
    user.succeeds("cd app; npm publish");
    assert_eq!(writes(&registry)[1..], ["PUT /@acme%2fapp"]);
}
