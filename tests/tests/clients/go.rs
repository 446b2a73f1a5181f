//! The go command, against a module proxy that keeps its archives in shared storage.

use outgate_tests::{Lab, Response};

use crate::site::{User, files, host, shell, writes};

#[test]
fn go_downloads_a_module_and_can_put_nothing() {
    let lab = Lab::new();
    let (modules, store) = (host(&lab, "go.test", 443), host(&lab, "store.test", 443));
    for (file, content) in [
        ("list", "v1.0.0\n"),
        ("v1.0.0.info", r#"{"Version": "v1.0.0"}"#),
        ("v1.0.0.mod", "module example.com/Greet\n"),
    ] {
        lab.write(&format!("go.test/example.com/!greet/@v/{file}"), content);
    }
    lab.write("example.com/Greet@v1.0.0/greet.go", "package greet\n");
    let pack = "import zipfile; zipfile.ZipFile('store.test/modules/greet.zip', 'w').write('example.com/Greet@v1.0.0/greet.go')";
    shell(&lab, &format!("mkdir -p store.test/modules; python3.13 -c \"{pack}\"")).ok();
    let root = lab.path("go.test");
    modules.on(move |request| match request.path() {
        path if path.ends_with(".zip") => Response::new(302).header("Location", "https://store.test/modules/greet.zip"),
        _ => files(&root, request),
    });
    lab.write("app/go.mod", "module app\n");
    let user = User::allowed(&lab, &[modules.rule("preset: go"), store.rule("methods: [GET], paths: ['/modules/**']")]);

    user.succeeds("cd app; GOPROXY=https://go.test GOSUMDB=off GOFLAGS=-modcacherw go get example.com/Greet");
    assert_eq!(lab.read("go/pkg/mod/example.com/!greet@v1.0.0/greet.go"), "package greet\n");

    user.is_refused("curl -fsS -T app/go.mod https://store.test/other/x", "PUT");
    user.is_refused("curl -fsS -d x https://go.test/example.com/m/@v/v1.0.0.zip", "POST");
    assert!(writes(&modules).is_empty() && writes(&store).is_empty());
}
