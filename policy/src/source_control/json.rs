//! A JSON body in which every parser finds the same fields: one object, with no key repeated or disguised.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::intent::Objection;

pub(super) struct Object(pub(super) Map<String, Value>);

impl Object {
    pub(super) fn parse(body: &[u8]) -> Result<Object, Objection> {
        // serde's own messages may quote the body.
        let fields = serde_json::from_slice::<Unrepeated>(body).and_then(|_| serde_json::from_slice(body));
        fields.map(Object).map_err(|_| Objection::malformed("the body is not one JSON object without repeated keys"))
    }

    /// A field that is a string, or else absent or null.
    pub(super) fn text(&self, key: &str) -> Result<Option<&str>, Objection> {
        // Go matches keys without regard to case, Unicode folding included, and C stops at a NUL.
        let could_be = |other: &str| other.eq_ignore_ascii_case(key) || !other.bytes().all(|b| b.is_ascii_graphic());
        match self.0.get(key) {
            _ if self.0.keys().any(|other| other != key && could_be(other)) => {
                Err(Objection::malformed(format!("a key in the body could be taken for `{key}`")))
            }
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(_) => Err(Objection::malformed(format!("`{key}` is not a string"))),
        }
    }

    pub(super) fn required(&self, key: &str) -> Result<&str, Objection> {
        self.text(key)?.ok_or_else(|| Objection::malformed(format!("the body has no `{key}`")))
    }
}

/// Any value in which no object has a key twice. serde_json bounds the depth.
struct Unrepeated;

impl<'de> Deserialize<'de> for Unrepeated {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Unrepeated)
    }
}

macro_rules! any_scalar {
    ($($method:ident($($kind:ty)?))*) => {
        $(fn $method<E: Error>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Unrepeated {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    any_scalar!(visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str));

    fn visit_seq<S: SeqAccess<'de>>(self, mut items: S) -> Result<Self, S::Error> {
        while items.next_element::<Unrepeated>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self, M::Error> {
        let mut keys = BTreeSet::new();
        while let Some((key, Unrepeated)) = map.next_entry::<String, _>()? {
            if !keys.insert(key) {
                return Err(M::Error::custom("a repeated key"));
            }
        }
        Ok(self)
    }
}
