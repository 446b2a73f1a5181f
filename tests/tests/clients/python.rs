//! pip and uv, against an index whose files are on a second host.

use outgate_tests::{Lab, Origin};

use crate::site::{User, host, shell, writes};

const WHEEL: &str = "greet-1.0-py3-none-any.whl";

fn index(lab: &Lab) -> [Origin; 2] {
    lab.write("wheel/greet.py", "print('hello')\n");
    lab.write("wheel/greet-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n");
    lab.write("wheel/greet-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    lab.write("wheel/greet-1.0.dist-info/RECORD", "");
    shell(lab, &format!("mkdir -p files.test/ab; cd wheel; python3.13 -m zipfile -c ../files.test/ab/{WHEEL} *")).ok();
    let link = format!("<!DOCTYPE html><a href=\"https://files.test/ab/{WHEEL}\">{WHEEL}</a>");
    lab.write("index.test/simple/greet/index.html", link);
    ["index.test", "files.test"].map(|name| host(lab, name, 443))
}

#[test]
fn pip_installs() {
    let lab = Lab::new();
    let hosts = index(&lab);
    let user = User::allowed(&lab, &index_rules(&hosts));

    user.succeeds("PIP_CONFIG_FILE=/dev/null python3.13 -m pip install -i https://index.test/simple -t site greet");

    assert_eq!(lab.read("site/greet.py"), "print('hello')\n");
}

#[test]
fn uv_installs_but_publishes_only_with_publish_access() {
    let lab = Lab::new();
    let hosts = index(&lab);
    let user = User::allowed(&lab, &index_rules(&hosts));

    user.succeeds("uv --no-config pip install --python python3.13 -i https://index.test/simple --target site greet");
    assert_eq!(lab.read("site/greet.py"), "print('hello')\n");

    let publish = format!("uv --no-config publish --publish-url https://index.test/legacy/ -t x files.test/ab/{WHEEL}");
    user.is_refused(&publish, "POST");
    assert!(writes(&hosts[0]).is_empty());

    user.allow_instead(&[hosts[0].rule("preset: pypi, access: publish")]);
    user.succeeds(&publish);
    assert_eq!(writes(&hosts[0]), ["POST /legacy/"]);
}

fn index_rules(hosts: &[Origin; 2]) -> [String; 2] {
    hosts.each_ref().map(|origin| origin.rule("preset: pypi"))
}
