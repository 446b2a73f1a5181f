//! No server finds a ref update in a push that we did not, and the verdict does not depend on how much has arrived.
#![no_main]

use outgate_policy::{Push, PushError};

/// All that looks like `OLD NEW REF` before the first flush, wherever it stands.
fn commands(mut body: &[u8]) -> Vec<String> {
    let mut packets = Vec::new();
    while let length @ 5.. = usize::from_str_radix(str::from_utf8(&body[..4]).unwrap(), 16).unwrap() {
        packets.push(str::from_utf8(&body[4..length]).unwrap());
        body = &body[length..];
    }
    let is_id = |word: &str| word.len() >= 40 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_command = |line: &&str| match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
        [old, new, name] => is_id(old) && is_id(new) && name.starts_with("refs/"),
        _ => false,
    };
    let lines = packets.iter().flat_map(|packet| packet.split('\n')).filter_map(|line| line.split('\0').next());
    lines.filter(is_command).map(String::from).collect()
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let whole = Push::parse(body);
    for end in [body.len() / 3, body.len() / 2, body.len().saturating_sub(1)] {
        let early = Push::parse(&body[..end]);
        assert!(early == Err(PushError::Incomplete) || early == whole, "{early:?}, and then {whole:?}");
    }
    let Ok(push) = whole else { return };
    let ours = push.updates.iter().map(|update| {
        assert!(!update.name.contains("..") && !update.name.contains(char::is_whitespace));
        (update.old.as_deref(), update.new.as_deref(), update.name.as_str())
    });
    let commands = commands(body);
    let theirs = commands.iter().map(|command| {
        let [old, new, name] = command.splitn(3, ' ').collect::<Vec<_>>()[..] else { unreachable!() };
        let [old, new] = [old, new].map(|id| Some(id).filter(|id| !id.trim_matches('0').is_empty()));
        (old, new, name)
    });
    assert_eq!(ours.collect::<Vec<_>>(), theirs.collect::<Vec<_>>());
});
