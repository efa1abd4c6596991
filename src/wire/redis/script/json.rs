//! The `cjson` library of scripts. Each function returns whether it has failed, and then its result
//! or the message.

use mlua::{IntoLua, Lua, LuaString, Result, Table, Value};
use serde_json::Value as Json;

const MAX_BYTES: usize = 4 << 20;
const MAX_DEPTH: usize = 128;
const TOO_LARGE: &str = "JSON has at most 4 MiB and 128 levels";

fn outcome(lua: &Lua, outcome: Result<Value>) -> Result<(bool, Value)> {
    match outcome {
        Err(mlua::Error::RuntimeError(problem)) => Ok((true, problem.into_lua(lua)?)),
        outcome => Ok((false, outcome?)),
    }
}

pub(super) fn encode(lua: &Lua, value: Value) -> Result<(bool, Value)> {
    let mut text = Vec::new();
    let written = write(lua, value, 0, &mut text);
    outcome(lua, written.and_then(|()| lua.create_string(text).map(Value::String)))
}

/// Strings are bytes, which need not be UTF-8.
fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for byte in text.iter().take(MAX_BYTES) {
        match b"\"\\/\x08\x0c\n\r\t".iter().position(|it| it == byte) {
            Some(place) => out.extend([b'\\', b"\"\\/bfnrt"[place]]),
            None if byte.is_ascii_control() => out.extend(format!("\\u{byte:04x}").bytes()),
            None => out.push(*byte),
        }
    }
    out.push(b'"');
}

/// The highest key, if the table has only positive integers as keys and is not empty.
fn length(table: &Table) -> Result<Option<i64>> {
    let (mut highest, mut count) = (0, 0);
    for pair in table.pairs::<Value, Value>() {
        let (Value::Integer(key @ 1..), _) = pair? else { return Ok(None) };
        (highest, count) = (key.max(highest), count + 1);
    }
    if highest > (2 * count).max(10) {
        return Err(mlua::Error::runtime("Cannot serialise table: excessively sparse array"));
    }
    Ok((count > 0).then_some(highest))
}

fn write(lua: &Lua, value: Value, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    let refuse =
        |value: &Value| mlua::Error::runtime(format!("Cannot serialise {}", value.type_name()));
    match &value {
        Value::Boolean(it) => out.extend(it.to_string().bytes()),
        Value::String(text) => write_string(&text.as_bytes(), out),
        Value::Number(number) if !number.is_finite() => return Err(refuse(&value)),
        Value::Integer(_) | Value::Number(_) => {
            lua.coerce_string(value)?.iter().for_each(|it| out.extend_from_slice(&it.as_bytes()))
        }
        Value::Table(_) if depth == MAX_DEPTH => return Err(mlua::Error::runtime(TOO_LARGE)),
        Value::Table(table) => {
            let length = length(table)?;
            out.push(if length.is_some() { b'[' } else { b'{' });
            for place in 1..=length.unwrap_or(0) {
                write(lua, table.raw_get(place)?, depth + 1, out)?;
                out.push(b',');
            }
            for pair in table.pairs::<Value, Value>().take_while(|_| length.is_none()) {
                let (key, value) = pair?;
                let name = lua.coerce_string(key.clone())?.ok_or_else(|| refuse(&key))?;
                write_string(&name.as_bytes(), out);
                out.push(b':');
                write(lua, value, depth + 1, out)?;
                out.push(b',');
            }
            out.pop_if(|last| *last == b',');
            out.push(if length.is_some() { b']' } else { b'}' });
        }
        _ if value.is_nil() || value.is_null() => out.extend(b"null"),
        _ => return Err(refuse(&value)),
    }
    if out.len() > MAX_BYTES { Err(mlua::Error::runtime(TOO_LARGE)) } else { Ok(()) }
}

pub(super) fn decode(lua: &Lua, text: LuaString) -> Result<(bool, Value)> {
    let parsed = match text.as_bytes() {
        text if text.len() > MAX_BYTES => Err(mlua::Error::runtime(TOO_LARGE)),
        text => serde_json::from_slice(&text).map_err(mlua::Error::runtime),
    };
    outcome(lua, parsed.and_then(|json| to_lua(lua, json)))
}

fn to_lua(lua: &Lua, json: Json) -> Result<Value> {
    let table = match json {
        Json::Null => return Ok(Value::NULL),
        Json::Bool(it) => return Ok(Value::Boolean(it)),
        Json::Number(it) => return it.as_f64().into_lua(lua),
        Json::String(it) => return it.into_lua(lua),
        Json::Array(items) => {
            let list = lua.create_table()?;
            items.into_iter().try_for_each(|it| list.raw_push(to_lua(lua, it)?)).map(|()| list)?
        }
        Json::Object(fields) => {
            let map = lua.create_table()?;
            fields
                .into_iter()
                .try_for_each(|it| map.raw_set(it.0, to_lua(lua, it.1)?))
                .map(|()| map)?
        }
    };
    Ok(Value::Table(table))
}
