//! Validates events against the published JSON Schema. It knows the keywords that the schema uses and panics at any
//! other, so it cannot pass by not understanding.

use outgate_tests::{Lab, Value, json};

pub(crate) struct Schema(Value);

impl Schema {
    pub(crate) fn of_events(lab: &Lab) -> Self {
        Self(serde_json::from_str(&lab.run(&["schema", "--events"]).ok()).unwrap())
    }

    /// Stricter than the standard in one way: a field that the schema does not describe is an error.
    pub(crate) fn accepts(&self, value: &Value) -> bool {
        self.holds(&self.0, value)
    }

    fn holds(&self, schema: &Value, value: &Value) -> bool {
        let Some(keywords) = schema.as_object() else { return schema.as_bool().unwrap() };
        let list = |argument: &Value| argument.as_array().cloned().unwrap_or_else(|| vec![argument.clone()]);
        let fields = || value.as_object().into_iter().flatten();
        keywords.iter().all(|(keyword, argument)| match keyword.as_str() {
            "$schema" | "$id" | "$defs" | "title" | "description" | "format" | "default" | "examples" => true,
            "$ref" => self.holds(self.0.pointer(&argument.as_str().unwrap()[1..]).unwrap(), value),
            "type" => list(argument).iter().any(|name| has_type(value, name.as_str().unwrap())),
            "const" => value == argument,
            "enum" => list(argument).contains(value),
            "anyOf" => list(argument).iter().any(|schema| self.holds(schema, value)),
            "oneOf" => list(argument).iter().filter(|schema| self.holds(schema, value)).count() == 1,
            "minimum" => !value.is_number() || value.as_f64() >= argument.as_f64(),
            "maximum" => !value.is_number() || value.as_f64() <= argument.as_f64(),
            "items" => value.as_array().into_iter().flatten().all(|item| self.holds(argument, item)),
            "required" => list(argument).iter().all(|name| value.get(name.as_str().unwrap()).is_some()),
            "properties" => fields().all(|(name, field)| argument.get(name).is_some_and(|of| self.holds(of, field))),
            "additionalProperties" => {
                fields().all(|(name, field)| schema["properties"].get(name).is_some() || self.holds(argument, field))
            }
            _ => panic!("teach the validator {keyword:?}"),
        })
    }
}

fn has_type(value: &Value, name: &str) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => name == "number" || (name == "integer" && !number.is_f64()),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}

#[test]
fn the_schema_of_events_takes_a_good_one_and_refuses_spoilt_ones() {
    let schema = Schema::of_events(&Lab::new());
    let good = json!({
        "v": 1, "time": "2030-01-01T00:00:00.000Z", "seq": 41, "run_id": "run_8a1", "manifest_sha256": "00",
        "kind": "request", "via": "connect", "decision": "deny", "reason": "method_not_allowed", "rule": "allow[0]",
        "client": "127.0.0.1:50412", "host": "api.example.com", "port": 443, "method": "POST", "path": "/v1/builds",
        "headers": {"authorization": "[redacted]"},
    });
    assert!(schema.accepts(&good));

    for (name, value) in [("kind", json!("x")), ("reason", json!("x")), ("port", json!("443")), ("x", json!(1))] {
        let mut spoilt = good.clone();
        spoilt[name] = value;
        assert!(!schema.accepts(&spoilt), "{name}");
    }
    assert!(!schema.accepts(&json!({})));
}
