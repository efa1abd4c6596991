//! Records as JSON objects, one to a line. What `write` writes, `parse` reads back unchanged.
//!
//! A key or a value is a string, or `null`. Bytes that are not UTF-8 go in a field of their own,
//! `key_base64` or `value_base64`, so that no reader can mistake them for text.

use std::fmt;
use std::io::{self, Write};

use anyhow::{Result, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::{RawValue, Value};

use super::output::{is_unescaped_control, safe_json};
use crate::base::record::{Header, Record, StoredRecord};
use crate::base::types::{Timestamp, printable};
use crate::tools::queries::start::parse_time;

const FORM: &str =
    r#"write {"key": ..., "value": ...}, or pass --format lines to send lines as they are"#;

pub fn write(
    out: &mut impl Write,
    topic: &str,
    partition: i32,
    record: &StoredRecord,
) -> io::Result<()> {
    out.write_all(b"{\"topic\":")?;
    write_string(out, topic)?;
    let (offset, timestamp) = (record.offset, record.timestamp.0);
    write!(out, r#","partition":{partition},"offset":{offset},"timestamp":{timestamp}"#)?;
    write_bytes(out, "key", record.key.as_deref())?;
    write_bytes(out, "value", record.value.as_deref())?;
    out.write_all(b",\"headers\":[")?;
    for (index, header) in record.headers.iter().enumerate() {
        out.write_all(if index == 0 { b"{\"key\":" } else { b",{\"key\":" })?;
        write_string(out, &header.name)?;
        write_bytes(out, "value", header.value.as_deref())?;
        out.write_all(b"}")?;
    }
    out.write_all(b"]}\n")
}

fn write_bytes(out: &mut impl Write, field: &str, bytes: Option<&[u8]>) -> io::Result<()> {
    match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)) {
        None => write!(out, r#","{field}":null"#),
        Some(Ok(text)) => write!(out, r#","{field}":"#).and_then(|()| write_string(out, text)),
        Some(Err(binary)) => write!(out, r#","{field}_base64":"{}""#, BASE64.encode(binary)),
    }
}

fn write_string(out: &mut impl Write, text: &str) -> io::Result<()> {
    match text.contains(is_unescaped_control) {
        true => out.write_all(safe_json(&serde_json::to_string(text)?).as_bytes()),
        false => Ok(serde_json::to_writer(out, text)?),
    }
}

/// Reads a record, and the partition that it names.
pub fn parse(line: &[u8]) -> Result<(Record, Option<i32>)> {
    let fields = parse_fields(line)?;
    if fields.value.is_none() && fields.value_base64.is_none() {
        bail!("it has no \"value\", not even null; {FORM}");
    }
    let record = Record {
        key: decode("key", fields.key, fields.key_base64)?,
        value: decode("value", fields.value, fields.value_base64)?,
        headers: fields.headers.unwrap_or_default().0,
        timestamp: fields.timestamp.map(parse_timestamp).transpose()?,
    };
    Ok((record, fields.partition.map(parse_partition).transpose()?))
}

/// Whether `line` is a record as `write` writes it, and not just any JSON.
pub fn is_consumed_record(line: &[u8]) -> bool {
    parse_fields(line)
        .is_ok_and(|f| f.topic.is_some() && f.partition.is_some() && f.offset.is_some())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields<'a> {
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    key_base64: Option<String>,
    #[serde(borrow, default, deserialize_with = "even_if_null")]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
    headers: Option<Headers>,
    timestamp: Option<Value>,
    partition: Option<Value>,
    topic: Option<IgnoredAny>,
    offset: Option<IgnoredAny>,
}

fn even_if_null<'de, D: Deserializer<'de>>(json: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(json).map(Some)
}

fn parse_fields(line: &[u8]) -> Result<Fields<'_>> {
    // Files that were joined each bring their own byte-order mark.
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    match line.trim_ascii() {
        [b'{'] => {
            bail!("its object goes on over several lines; give each one line, as `jq -c .` does")
        }
        [b'{', ..] => {}
        [b'['] | [b'[', b'{', ..] => {
            bail!("it starts a JSON array; give each object its own line, as `jq -c '.[]'` does")
        }
        _ => bail!("it is not a JSON object; {FORM}"),
    }
    if str::from_utf8(line).is_err() {
        bail!("it is not UTF-8; save the input as UTF-8, and put binary data in \"value_base64\"");
    }
    serde_json::from_slice(line).map_err(|error| {
        let cause = error.to_string().replace(" at line 1 column ", " at column ");
        anyhow!("{}; {FORM}", printable(&cause))
    })
}

/// A string stands for its text, and other JSON for itself, exactly as it was written.
fn decode(field: &str, json: Option<&RawValue>, base64: Option<String>) -> Result<Option<Bytes>> {
    let bytes = match (json.map(RawValue::get).filter(|&json| json != "null"), base64) {
        (None, None) => return Ok(None),
        (Some(json), None) if json.starts_with('"') => serde_json::from_str::<String>(json)
            .map_err(|_| anyhow!("\"{field}\" is not Unicode text; use \"{field}_base64\""))?
            .into_bytes(),
        (Some(json), None) => json.as_bytes().to_vec(),
        (None, Some(base64)) => BASE64.decode(base64).map_err(|error| {
            anyhow!("\"{field}_base64\" is not standard, padded base64 ({error}); encode it again")
        })?,
        (Some(_), Some(_)) => bail!("it has both \"{field}\" and \"{field}_base64\"; remove one"),
    };
    Ok(Some(bytes.into()))
}

/// Also takes `7.0`, which is how dataframes write a column of whole numbers that has gaps.
fn whole_number(json: &Value) -> Option<i64> {
    let is_exact = |number: &f64| number.fract() == 0.0 && number.abs() < 2f64.powi(53);
    json.as_i64().or_else(|| json.as_f64().filter(is_exact).map(|number| number as i64))
}

fn parse_partition(json: Value) -> Result<i32> {
    let number = whole_number(&json).or_else(|| json.as_str()?.parse().ok());
    number.and_then(|number| number.try_into().ok()).ok_or_else(|| {
        let json = printable(&json.to_string());
        anyhow!("{json} is not a partition; write its number, or leave it out")
    })
}

fn parse_timestamp(json: Value) -> Result<Timestamp> {
    whole_number(&json).map(Timestamp).or_else(|| parse_time(json.as_str()?)).ok_or_else(|| {
        anyhow!(
            "{} is not a timestamp; write milliseconds since 1970, or \"2026-01-31T09:00:00Z\"",
            printable(&json.to_string())
        )
    })
}

/// A list of `{"key", "value"}`, or an object. Both keep order and repeated names.
#[derive(Default)]
struct Headers(Vec<Header>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HeaderFields<'a> {
    #[serde(alias = "name")]
    key: String,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
}

impl Headers {
    fn add<E: serde::de::Error>(&mut self, fields: HeaderFields<'_>) -> Result<(), E> {
        let value = decode("value", fields.value, fields.value_base64).map_err(E::custom)?;
        self.0.push(Header::new(fields.key, value));
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Headers, D::Error> {
        json.deserialize_any(Headers::default())
    }
}

impl<'de> Visitor<'de> for Headers {
    type Value = Headers;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or an object of headers")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Headers, A::Error> {
        while let Some(fields) = list.next_element()? {
            self.add(fields)?;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Headers, A::Error> {
        while let Some((key, value)) = object.next_entry()? {
            self.add(HeaderFields { key, value, value_base64: None })?;
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::types::Offset;

    #[test]
    fn every_kind_of_field_comes_back_as_it_was_written() {
        let present: [&[u8]; 5] = [b"", b"null", b"\xff\0", b"\"\n\\", b"\x7f\xc2\x9b!"];
        let mut fields = vec![None];
        fields.extend(present.map(|field| Some(Bytes::from_static(field))));
        let headers: Vec<_> =
            fields.iter().map(|value| Header::new("same", value.clone())).collect();
        for (key, value) in fields.iter().cloned().zip(fields.iter().rev().cloned()) {
            let (offset, timestamp, headers) = (Offset(5), Timestamp(1234), headers.clone());
            let stored = StoredRecord { offset, timestamp, key, value, headers };
            let mut line = Vec::new();
            write(&mut line, "t", 3, &stored).unwrap();

            let StoredRecord { key, value, headers, .. } = stored;
            let record = Record { key, value, headers, timestamp: Some(timestamp) };
            assert_eq!(parse(&line).unwrap(), (record, Some(3)));
            assert!(is_consumed_record(&line));
            assert!(!str::from_utf8(&line).unwrap().trim_end().contains(char::is_control));
        }
    }

    #[test]
    fn json_that_is_not_a_string_is_stored_as_it_was_written() {
        let line = br#"{"key": 7, "value": {"b": 1.10, "a": []}, "headers": {"z": "1", "z": 2},
                        "timestamp": "1970-01-01T00:00:01Z"}"#;
        let record = Record::new(r#"{"b": 1.10, "a": []}"#).with_key("7");
        let record =
            record.with_header("z", "1").with_header("z", "2").with_timestamp(Timestamp(1000));
        assert_eq!(parse(line).unwrap(), (record, None));
    }

    #[test]
    fn numbers_are_read_as_dataframes_write_them() {
        for partition in ["2.0", "\"2\""] {
            let line = format!(
                "\u{feff}{{\"value\": 1, \"timestamp\": 1.76985e12, \"partition\": {partition}}}"
            );
            let record = Record::new("1").with_timestamp(Timestamp(1_769_850_000_000));
            assert_eq!(parse(line.as_bytes()).unwrap(), (record, Some(2)));
        }
    }

    #[test]
    fn a_bad_line_is_refused_with_its_cause() {
        for (line, cause) in [
            ("[1]", "not a JSON object"),
            (r#"[{"value": 1}]"#, "starts a JSON array"),
            ("{ ", "over several lines"),
            (r#"{"\u001b[2J": 1}"#, r"unknown field `\u{1b}[2J`"),
            (r#"{"value": 1, "partition": 0.5}"#, "0.5 is not a partition"),
            (r#"{"key": "k"}"#, "no \"value\""),
            (r#"{"value": 1, "kye": 2}"#, "unknown field `kye`"),
            (r#"{"value": 1"#, "at column 11"),
            (r#"{"value_base64": "*"}"#, "not standard, padded base64"),
            (r#"{"value": "a", "value_base64": "YQ=="}"#, "remove one"),
            (r#"{"value": 1, "timestamp": 1.5}"#, "1.5 is not a timestamp"),
        ] {
            let error = parse(line.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
