//! `mpiwhy schema`: the JSON Schema of every form of report, derived from the types that write them.

use std::process::ExitCode;

use schemars::{JsonSchema, json_schema};

use crate::formats::json::{Report, RunReport, write_json};
use crate::output::print;
use crate::report::SingleSample;

pub fn run() -> anyhow::Result<ExitCode> {
    let schema = schemars::schema_for!(AnyReport);
    print(|out| write_json(&schema, out))?;
    Ok(ExitCode::SUCCESS)
}

struct AnyReport;

impl JsonSchema for AnyReport {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "mpiwhy report".into()
    }

    /// Chooses the form as `show` does, so that a fault in one form does not pass as another.
    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        json_schema!({
            "description": "What `attach`, `run`, `stacks` or `queues` writes as JSON.",
            "type": "object",
            "required": ["schema", "snapshot"],
            "if": {"required": ["run"]},
            "then": generator.subschema_for::<RunReport>(),
            "else": {
                "if": {"required": ["verdict"]},
                "then": generator.subschema_for::<Report>(),
                "else": generator.subschema_for::<SingleSample>(),
            },
        })
    }
}
