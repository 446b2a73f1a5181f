//! Reads a Git LFS batch call, whose body alone tells a download from an upload.

use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

/// Whether the body is a JSON object in which every parser finds `"operation": "download"`.
pub(super) fn is_download(body: &[u8]) -> bool {
    let mut json = serde_json::Deserializer::from_slice(body);
    json.deserialize_map(Operation).unwrap_or(false) && json.end().is_ok()
}

struct Operation;

impl<'de> Visitor<'de> for Operation {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a batch request")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<bool, M::Error> {
        let (mut downloads, mut doubts) = (0_usize, 0_usize);
        while let Some(key) = map.next_key::<String>()? {
            if key != "operation" {
                // Go matches keys without regard to case, Unicode folding included, and C stops at a NUL.
                let is_plain = key.bytes().all(|byte| byte.is_ascii_graphic());
                doubts += usize::from(!is_plain || key.eq_ignore_ascii_case("operation"));
                map.next_value::<IgnoredAny>()?;
            } else if map.next_value::<String>()? == "download" {
                downloads += 1;
            } else {
                doubts += 1;
            }
        }
        Ok(downloads == 1 && doubts == 0)
    }
}
