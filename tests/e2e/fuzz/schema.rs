//! Makes up values from the reports' own schema, so that every field and variant gets its turn.

use std::collections::HashSet;

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::json::{number, text};
use testkit::{json_of, mpiwhy};

pub struct Schema {
    root: Value,
    /// Every part of it that describes an object.
    objects: Vec<Value>,
    variants: HashSet<String>,
}

fn list<'a>(schema: &'a Value, key: &str) -> &'a [Value] {
    schema[key].as_array().map_or(&[], Vec::as_slice)
}

fn pick<'a>(all: &'a [Value], rng: &mut Rng) -> Option<&'a Value> {
    all.get(rng.usize(..all.len().max(1)))
}

impl Schema {
    pub fn load() -> Self {
        let root = json_of(mpiwhy(&["schema"]));
        let (mut objects, mut variants, mut rest) = (Vec::new(), HashSet::new(), vec![&root]);
        while let Some(part) = rest.pop() {
            objects.extend(part["properties"].is_object().then(|| part.clone()));
            let names = list(part, "enum").iter().chain([&part["const"]]);
            variants.extend(names.filter_map(Value::as_str).map(String::from));
            rest.extend(part.as_array().into_iter().flatten());
            rest.extend(part.as_object().into_iter().flat_map(Map::values));
        }
        Self {
            root,
            objects,
            variants,
        }
    }

    pub fn is_variant(&self, text: &str) -> bool {
        self.variants.contains(text)
    }

    /// Gives a new value to the field `only`, or to any that such an object may have.
    pub fn mutate(&self, fields: &mut Map<String, Value>, only: Option<&str>, rng: &mut Rng) {
        let fits = |object: &&Value| {
            let mut required = list(object, "required").iter().filter_map(Value::as_str);
            let is_known = |key| object["properties"].get(key).is_some();
            required.all(|key| fields.contains_key(key)) && fields.keys().all(is_known)
        };
        let objects = self.objects.iter().filter(fits);
        let properties = objects.flat_map(|it| it["properties"].as_object().unwrap());
        let wanted = properties.filter(|(key, _)| only.is_none_or(|only| only == *key));
        match rng.choice(wanted.collect::<Vec<_>>()) {
            Some((key, schema)) => _ = fields.insert(key.clone(), self.make(key, schema, rng)),
            None => {
                _ = rng
                    .choice(fields.keys().cloned())
                    .map(|it| fields.remove(&it))
            }
        }
    }

    fn make(&self, key: &str, schema: &Value, rng: &mut Rng) -> Value {
        let target = schema["$ref"].as_str().map(|it| &it[1..]);
        let inner = (target.and_then(|pointer| self.root.pointer(pointer)))
            .or_else(|| pick(list(schema, "oneOf"), rng))
            .or_else(|| pick(list(schema, "anyOf"), rng));
        if let Some(inner) = inner {
            return self.make(key, inner, rng);
        }
        if let Some(fixed) = schema.get("const").or(pick(list(schema, "enum"), rng)) {
            return fixed.clone();
        }
        let kind = pick(list(schema, "type"), rng).unwrap_or(&schema["type"]);
        match kind.as_str().unwrap_or_default() {
            "boolean" => rng.bool().into(),
            "string" => text(key, rng).into(),
            "integer" => json!(within(schema["format"].as_str(), number(rng))),
            "array" => {
                let items = match list(schema, "prefixItems") {
                    [] => vec![&schema["items"]; rng.usize(..4)],
                    tuple => tuple.iter().collect(),
                };
                items.iter().map(|it| self.make(key, it, rng)).collect()
            }
            "object" => {
                let mut fields = Map::new();
                for (key, field) in schema["properties"].as_object().into_iter().flatten() {
                    if list(schema, "required").contains(&json!(key)) || rng.u8(..3) > 0 {
                        fields.insert(key.clone(), self.make(key, field, rng));
                    }
                }
                fields.into()
            }
            _ => Value::Null,
        }
    }
}

fn within(format: Option<&str>, number: i128) -> i128 {
    match format.unwrap_or_default() {
        "uint8" => (number as u8).into(),
        "uint16" => (number as u16).into(),
        "uint32" => (number as u32).into(),
        "int32" => (number as i32).into(),
        _ => (number as u64).into(),
    }
}
