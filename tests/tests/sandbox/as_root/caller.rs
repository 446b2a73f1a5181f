//! Root as `run`'s caller. Its user id alone, with no capability, would open the kernel's settings and the disks.

use outgate_tests::Lab;

use crate::launch::{NOTHING, Run, words};

#[test]
fn root_gets_no_capability_no_kernel_setting_and_no_disk() {
    let lab = Lab::new();
    // These only ask whether a write would be allowed.
    let script = "id -u; grep ^Cap /proc/self/status | cut -f2 | uniq; \
                  find /proc /sys -path '/proc/[0-9]*' -prune -o ! -type l -writable -print; \
                  find /dev -type b; cat /proc/1/environ; unshare -Um true && echo mounts; touch file";
    let finished = Run::new(&lab, NOTHING).sh(script).exits(0);
    assert_eq!(words(&finished.stdout), ["0", "0000000000000000"]);
    assert!(finished.stderr.contains("writable_paths"), "{finished:?}");
}

#[test]
fn a_device_outside_dev_is_dead() {
    let lab = Lab::new();
    let run = Run::new(&lab, NOTHING).under_sh(r#"mknod zero c 1 5 && head -c1 zero >/dev/null && exec "$@""#);
    assert!(run.sh("head -c1 zero").exits(1).stderr.contains("Permission denied"));
}
