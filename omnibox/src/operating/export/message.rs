//! The messages of an AsyncAPI document, and their payloads.

use schemars::{
    Schema,
    generate::SchemaSettings,
    transform::{RecursiveTransform, Transform},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::section::{Section, reference};
use crate::schema::Lineage;

/// The document's `components`. Each method adds a message, and gives its id.
#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Components {
    messages: Section,
    schemas: Section,
}

impl Components {
    /// An event of one type or of any, and of one version or of any. Only a `typed` one has a schema.
    pub(super) fn event(
        &mut self,
        event_type: Option<&str>,
        version: Option<u32>,
        typed: Option<&Lineage>,
    ) -> String {
        let suffix = version.map(|version| format!(".v{version}")).unwrap_or_default();
        let name = format!("{}{suffix}", event_type.unwrap_or("any"));
        let mut headers = json!({
            "event_id": { "type": "string", "description": "The same on every delivery of one event." },
            "event_type": { "type": "string" },
            "schema_version": { "type": "string" },
            "occurred_at": { "type": "string", "format": "date-time" },
        });
        if let Some(event_type) = event_type {
            headers["event_type"]["const"] = event_type.into();
        }
        if let Some(version) = version {
            headers["schema_version"]["pattern"] = format!(r"^[vV]?{version}(\.|$)").into();
            headers["schema_version"]["examples"] = json!([format!("{version}.0.0")]);
        }
        let payload = typed.map_or_else(|| json!({}), |lineage| self.payload(&name, lineage));
        let headers = json!({ "type": "object", "properties": headers });
        self.messages.add(&name, |_| json!({ "name": name, "headers": headers, "payload": payload }))
    }

    pub(super) fn tombstone(&mut self) -> String {
        let summary = "A record without a value: its key is deleted.";
        self.messages
            .add("tombstone", |id| json!({ "name": id, "summary": summary, "payload": { "type": "null" } }))
    }

    fn payload(&mut self, name: &str, lineage: &Lineage) -> Value {
        // AsyncAPI's own schema language extends draft 7.
        let settings = SchemaSettings::draft07().with(|settings| settings.meta_schema = None);
        let schema = lineage.json_schema(settings.into());
        let id = self.schemas.add(name, |id| {
            // Each schema keeps its own definitions, so two Rust types of one name cannot collide.
            let relocate = |schema: &mut Schema| {
                if let Some(Value::String(target)) = schema.get_mut("$ref").filter(|target| is_local(target))
                {
                    target.insert_str(1, &format!("/components/schemas/{id}"));
                }
            };
            let mut schema = schema.clone();
            RecursiveTransform(relocate).transform(&mut schema);
            schema.to_value()
        });
        reference(&format!("components/schemas/{id}"))
    }
}

fn is_local(target: &Value) -> bool {
    target.as_str().is_some_and(|target| target.starts_with('#'))
}
