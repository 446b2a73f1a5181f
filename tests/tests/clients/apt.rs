//! apt, which pipelines its requests in plain HTTP, against a flat repository.

use outgate_tests::Lab;

use crate::site::{User, host, shell, writes};

const REPOSITORY: &str = r#"
mkdir -p apt.test/debian; cd apt.test/debian
for name in one two three; do
    mkdir -p ~/$name/DEBIAN
    printf 'Package: %s\nVersion: 1.0+b1~x\nArchitecture: all\nMaintainer: Test\nDescription: Test\n' $name |
        tee ~/$name/DEBIAN/control >>Packages
    chmod 755 ~/$name/DEBIAN; dpkg-deb --build ~/$name $name.deb
    printf 'Filename: ./%s\nSize: %s\nSHA256: %.64s\n\n' $name.deb $(stat -c %s $name.deb) "$(sha256sum $name.deb)" >>Packages
done
printf 'Date: Wed, 01 Jan 2020 00:00:00 UTC\nSHA256:\n %.64s %s Packages\n' "$(sha256sum Packages)" $(stat -c %s Packages) >Release
cd; mkdir -p root/etc/apt/{apt.conf.d,preferences.d} root/var/lib/apt/lists root/var/cache/apt/archives/partial
touch root/status
echo "Dir \"$HOME/root\"; Dir::State::status \"$HOME/root/status\"; APT::Sandbox::User root;" >apt.conf
"#;

fn fetches_from(scheme: &str, port: u16, options: &str) {
    let lab = Lab::new();
    let origin = host(&lab, "apt.test", port);
    shell(&lab, REPOSITORY).ok();
    lab.write("root/etc/apt/sources.list", format!("deb [trusted=yes] {scheme}://apt.test/debian ./\n"));
    let user = User::allowed(&lab, &[origin.rule("preset: apt")]);
    let apt = format!("APT_CONFIG=~/apt.conf apt-get {options}");

    user.succeeds(&format!("{apt} update --error-on=any; {apt} download one two three"));
    shell(&lab, "for name in one two three; do cmp ${name}_*.deb apt.test/debian/$name.deb; done").ok();

    user.is_refused(&format!("curl -fsS -T apt.conf {scheme}://apt.test/incoming/"), "PUT");
    assert!(writes(&origin).is_empty());
}

#[test]
fn apt_downloads_in_plain_http_and_can_put_nothing() {
    fetches_from("http", 80, "");
}

#[test]
fn apt_downloads_in_https_once_it_is_given_the_bundle() {
    // Its TLS library reads no variable.
    fetches_from("https", 443, "-o Acquire::https::CAInfo=$SSL_CERT_FILE");
}
