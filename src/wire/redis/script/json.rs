//! The `cjson` library of scripts. Each function returns whether it has failed, and then its result
//! or the message.

use std::cell::Cell;

use mlua::{IntoLua, Lua, LuaString, Result, Table, Value};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

/// Fails when the script's time is up.
type Check<'a> = &'a dyn Fn() -> Result<()>;

const MAX_BYTES: usize = 4 << 20;
const MAX_DEPTH: usize = 128;
const TOO_LARGE: &str = "JSON has at most 4 MiB and 128 levels";

fn outcome(lua: &Lua, outcome: Result<Value>) -> Result<(bool, Value)> {
    match outcome {
        Err(mlua::Error::RuntimeError(problem)) => Ok((true, problem.into_lua(lua)?)),
        outcome => Ok((false, outcome?)),
    }
}

pub(super) fn encode(lua: &Lua, value: Value, check: Check) -> Result<(bool, Value)> {
    let mut text = Vec::new();
    let written = write((lua, check), value, 0, &mut text);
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

fn write(
    state @ (lua, check): (&Lua, Check),
    value: Value,
    depth: usize,
    out: &mut Vec<u8>,
) -> Result<()> {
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
            let length = check().and_then(|()| length(table))?;
            out.push(if length.is_some() { b'[' } else { b'{' });
            for place in 1..=length.unwrap_or(0) {
                write(state, table.raw_get(place)?, depth + 1, out)?;
                out.push(b',');
            }
            for pair in table.pairs::<Value, Value>().take_while(|_| length.is_none()) {
                let (key, value) = pair?;
                let name = lua.coerce_string(key.clone())?.ok_or_else(|| refuse(&key))?;
                write_string(&name.as_bytes(), out);
                out.push(b':');
                write(state, value, depth + 1, out)?;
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
    let (text, failure) = (text.as_bytes(), Cell::new(None));
    if text.len() > MAX_BYTES {
        return outcome(lua, Err(mlua::Error::runtime(TOO_LARGE)));
    }
    let mut parser = serde_json::Deserializer::from_slice(&text);
    let value = Builder { lua, failure: &failure }.deserialize(&mut parser);
    let value = value.and_then(|value| parser.end().map(|()| value));
    outcome(lua, value.map_err(|it| failure.take().unwrap_or_else(|| mlua::Error::runtime(it))))
}

/// Makes Lua's values as it parses, so that all of them count against the script's memory.
#[derive(Clone, Copy)]
struct Builder<'a> {
    lua: &'a Lua,
    failure: &'a Cell<Option<mlua::Error>>,
}

type Built<E> = std::result::Result<Value, E>;

impl Builder<'_> {
    fn check<T, E: de::Error>(self, outcome: Result<T>) -> std::result::Result<T, E> {
        outcome.map_err(|error| self.failure.set(Some(error))).map_err(|()| E::custom("Lua failed"))
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Built<D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Built<E> {
        Ok(Value::NULL)
    }

    fn visit_bool<E>(self, value: bool) -> Built<E> {
        Ok(Value::Boolean(value))
    }

    fn visit_i64<E>(self, number: i64) -> Built<E> {
        Ok(Value::Number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Built<E> {
        Ok(Value::Number(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Built<E> {
        Ok(Value::Number(number))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Built<E> {
        self.check(text.into_lua(self.lua))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Built<A::Error> {
        let list = self.check(self.lua.create_table())?;
        while let Some(item) = items.next_element_seed(self)? {
            self.check(list.raw_push(item))?;
        }
        Ok(Value::Table(list))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Built<A::Error> {
        let map = self.check(self.lua.create_table())?;
        while let Some((name, value)) = fields.next_entry_seed(self, self)? {
            self.check(map.raw_set(name, value))?;
        }
        Ok(Value::Table(map))
    }
}
