//! Named values in order: one result, or a list of facts.

use serde::{Serialize, Serializer};

use super::Value;
use crate::tools::bench::latency::PERCENTILES;

/// Serializes as one object.
#[derive(Clone, Debug, Default)]
pub struct Row(Vec<Field>);

#[derive(Clone, Debug)]
struct Field {
    key: Option<&'static str>,
    heading: Option<String>,
    value: Value,
}

/// A value as people see it.
pub(super) struct Cell {
    pub heading: String,
    pub text: String,
    pub is_number: bool,
}

impl Row {
    /// Adds a value, named `key` in JSON and `heading` for people. A latency's heading, which may
    /// be empty, goes before the name of each percentile.
    pub fn with(mut self, key: &'static str, heading: &str, value: impl Into<Value>) -> Row {
        self.0.push(Field { key: Some(key), heading: Some(heading.into()), value: value.into() });
        self
    }

    /// Adds a value that only JSON shows.
    pub fn detail(mut self, key: &'static str, value: impl Into<Value>) -> Row {
        self.0.push(Field { key: Some(key), heading: None, value: value.into() });
        self
    }

    /// Adds a value that JSON leaves out.
    pub fn shown(mut self, heading: &str, value: impl Into<Value>) -> Row {
        self.0.push(Field { key: None, heading: Some(heading.to_owned()), value: value.into() });
        self
    }

    pub(super) fn cells(&self) -> Vec<Cell> {
        let mut cells = Vec::new();
        for Field { heading, value, .. } in &self.0 {
            let Some(heading) = heading else { continue };
            if let Value::Latency(latency) = value {
                cells.extend(PERCENTILES.map(|(name, percent)| Cell {
                    heading: format!("{heading} {name}").trim_start().to_owned(),
                    text: Value::Time(latency.percentile(percent)).to_string(),
                    is_number: true,
                }));
            } else {
                let is_number = !matches!(value, Value::Text(_) | Value::Flag(_) | Value::Cpus(_));
                cells.push(Cell { heading: heading.clone(), text: value.to_string(), is_number });
            }
        }
        cells
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().filter_map(|field| Some((field.key?, &field.value))))
    }
}
