//! What scrubbing and scanning cost on one core, in MB/s: `cargo run --release -p outgate-benches --bin scanning`.
//!
//! Each figure is the best of several passes over 8 MB, given in the 16 KiB pieces that TLS delivers and timed by the
//! thread's processor time. The status is 1 if a figure is below the aim.

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use outgate_scan::{Needles, Patterns, Scanner, Scrubber, Sieve, Sought};
use rustix::time::{ClockId, clock_gettime};

const AIM: f64 = 500.0;
const BYTES: usize = 8_000_000;
const PIECE: usize = 16 << 10;
const PASSES: usize = 7;

fn main() -> anyhow::Result<ExitCode> {
    let mut random = Random(6);
    let inputs = [
        ("binary", random.bytes(BYTES)),
        ("JSON", json(&mut random)),
        ("base64", STANDARD.encode(random.bytes(BYTES / 4 * 3)).into_bytes()),
    ];
    let secrets: Vec<_> = (0..20).map(|_| format!("sk-{}", STANDARD.encode(random.bytes(36)))).collect();
    let needles = |count| Arc::new(Needles::new(secrets.iter().take(count).map(String::as_bytes)));
    let formats = Arc::new(Patterns::key_formats()?);
    let own = Arc::new(Patterns::new([("customer", r"\bCUST-\d{8}\b"), ("project", r"(?i)project nightjar")])?);
    let digits = Arc::new(Patterns::new([("card", r"\b\d{4}[ -]\d{4}[ -]\d{4}[ -]\d{4}\b")])?);
    let scanner = |patterns: &[&Arc<Patterns>]| -> Box<dyn Sieve> {
        let patterns = patterns.iter().copied().cloned().collect();
        Box::new(Scanner::new(Sought { needles: needles(2), patterns }, false))
    };
    let sieves = [
        ("scrub 1 secret", Box::new(Scrubber::new(needles(1))) as Box<dyn Sieve>),
        ("scrub 20 secrets", Box::new(Scrubber::new(needles(20)))),
        ("scan for 1 credential", scanner(&[])),
        ("and the key formats", scanner(&[&formats])),
        ("and 2 patterns with fixed text", scanner(&[&formats, &own])),
        ("and 1 pattern of digits", scanner(&[&formats, &own, &digits])),
    ];

    println!("| MB/s | {} |\n|---|--:|--:|--:|", inputs.each_ref().map(|(name, _)| *name).join(" | "));
    let mut slowest = f64::MAX;
    for (name, mut sieve) in sieves {
        print!("| {name} |");
        for (_, input) in &inputs {
            let passes: Result<Vec<_>, _> = (0..PASSES).map(|_| pass(&mut *sieve, input)).collect();
            let speed = input.len() as f64 / passes?.into_iter().min().unwrap_or_default().as_secs_f64() / 1e6;
            print!(" {speed:.0} |");
            slowest = slowest.min(speed);
        }
        println!();
    }
    Ok(if slowest >= AIM { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn pass(sieve: &mut dyn Sieve, input: &[u8]) -> anyhow::Result<Duration> {
    let (start, mut passed, alarm) = (processor_time()?, 0, |hit| anyhow!("a false alarm: {hit:?}"));
    for piece in input.chunks(PIECE) {
        passed += black_box(sieve.push(piece).map_err(alarm)?).len();
    }
    ensure!(passed + sieve.finish().map_err(alarm)?.len() == input.len(), "bytes were lost");
    Ok(processor_time()? - start)
}

fn processor_time() -> anyhow::Result<Duration> {
    Ok(clock_gettime(ClockId::ThreadCPUTime).try_into()?)
}

/// What an agent sends to a model: prose and code in JSON strings, with their escapes, and some digests.
fn json(random: &mut Random) -> Vec<u8> {
    const LINES: [&str; 6] = [
        "The test fails because the fixture is read before the folder exists, so create it first.",
        "    let response = client.get(\\\"https://example.com/v1/builds?page=2&state=open\\\").send().await?;",
        "def normalise_configuration(settings: dict[str, str]) -> Configuration:",
        "if (remaining > 0 && index % 16 === 3) { buffer.push(items[index]); }",
        "2030-01-01T12:30:45Z INFO worker 17 finished 4096 jobs in 812 ms",
        "src/components/navigation/SidebarItem.tsx:42:7: warning: unused variable",
    ];
    let mut text = String::new();
    while text.len() < BYTES {
        let lines: Vec<_> = random.bytes(12).iter().filter_map(|&n| LINES.get(usize::from(n) % 6).copied()).collect();
        let id: String = random.bytes(20).iter().map(|byte| format!("{byte:02x}")).collect();
        text += &format!("{{\"role\":\"user\",\"id\":\"{id}\",\"content\":\"{}\"}},", lines.join("\\n"));
    }
    text.into_bytes()
}

/// Xorshift, so that every run measures the same bytes.
struct Random(u64);

impl Random {
    fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut next = || {
            self.0 ^= self.0 << 13;
            self.0 ^= self.0 >> 7;
            self.0 ^= self.0 << 17;
            (self.0 >> 32) as u8
        };
        (0..count).map(|_| next()).collect()
    }
}
