//! The receipt of `run`, which the command can neither sign, forge, nor use to learn about files that it cannot read.

use outgate_tests::{Lab, Value, has_fields, json};

use crate::launch::{Run, bare, sh};

const FLAGS: [&str; 6] = ["--receipt", "out/receipt", "--signing-key", "key", "--log", "log"];

fn receipt(lab: &Lab) -> Value {
    lab.run(&["receipt", "verify", "out/receipt", "--log", "log", "--key", "key.pub"]).ok();
    serde_json::from_str(&lab.run(&["receipt", "show", "out/receipt"]).ok()).unwrap()
}

fn lab() -> Lab {
    let lab = Lab::new();
    lab.write("out/other", "");
    lab.run(&["receipt", "keygen", "key"]).ok();
    lab
}

#[test]
fn it_holds_the_status_the_commit_and_the_artifacts() {
    let lab = lab();
    let commit = "git init -q && git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m one";
    let head = outgate_tests::finish(&mut bare(&lab, &sh(&format!("{commit} && git rev-parse HEAD")))).ok();
    let manifest =
        "version: 1\nartifacts: {collect: [diff.patch, results, absent]}\nfilesystem: {forbidden_paths: [/x]}\n";
    let script =
        format!("{commit}; printf abc > diff.patch; mkdir results; : > results/a; curl -s http://no.test; exit 3");
    Run::new(&lab, manifest).flags(&FLAGS).sh(&script).exits(3);
    let receipt = receipt(&lab);
    let artifacts = json!([
        {"path": "diff.patch", "sha256": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", "bytes": 3},
        {"path": "results/a", "sha256": "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", "bytes": 0},
        {"path": "absent", "error": "missing"},
    ]);
    let expected = json!({"command": "run", "exit_status": 3, "input_commit": head.trim(), "network_denials": 1,
        "artifacts": artifacts, "not_enforced": ["artifacts"]});
    assert!(has_fields(&receipt, &expected), "{receipt:#}");
}

#[test]
fn the_key_and_the_receipt_are_out_of_the_commands_reach() {
    let lab = lab();
    let attempts =
        "for try in 'grep PRIVATE key' 'cp key.pub out/receipt' 'rm out/receipt' 'mv out moved' 'ln key copy'; do
        if $try >/dev/null 2>&1; then echo $try; fi; done";
    assert_eq!(Run::new(&lab, "version: 1\n").flags(&FLAGS).sh(attempts).ok(), "");
    assert_eq!(receipt(&lab)["exit_status"], 0);
}

#[test]
fn no_link_pipe_or_hidden_file_is_checksummed() {
    let lab = lab();
    let manifest = "version: 1\nartifacts: {collect: [link, via/key, pipe, key, out/../key, huge]}\n";
    Run::new(&lab, manifest)
        .flags(&FLAGS)
        .sh("ln -s key link && ln -s . via && mkfifo pipe && truncate -s 1T huge")
        .ok();
    let receipt = receipt(&lab);
    let errors = receipt["artifacts"].as_array().unwrap().iter().map(|one| one["error"].as_str().unwrap());
    let expected = ["symbolic link", "symbolic link", "not a regular file", "hidden", "hidden", "too large"];
    assert_eq!(errors.zip(expected).filter(|(error, part)| error.contains(part)).count(), 6, "{receipt:#}");
}
