//! Converting between Lua's values and Redis's words and replies, as Redis does.

use bytes::Bytes;
use mlua::{Lua, LuaString, Result, Table, Value};

use crate::wire::redis::reply::Reply;

const MAX_DEPTH: usize = 100;
/// Each word is a copy, and many may be the same string.
const MAX_COMMAND_BYTES: usize = 16 << 20;

/// `None` if one is neither a string nor a number.
pub(super) fn words(list: &Table, count: usize) -> Result<Option<Vec<Bytes>>> {
    let (mut words, mut bytes) = (Vec::with_capacity(count), 0);
    for place in 1..=count {
        let word: Bytes = match list.raw_get(place)? {
            Value::String(text) => Bytes::copy_from_slice(&text.as_bytes()),
            Value::Integer(number) => number.to_string().into(),
            Value::Number(number) => number.to_string().into(),
            _ => return Ok(None),
        };
        bytes += word.len();
        if bytes > MAX_COMMAND_BYTES {
            return Err(mlua::Error::runtime("a command has at most 16 MiB"));
        }
        words.push(word);
    }
    Ok(Some(words))
}

pub(super) fn to_lua(lua: &Lua, reply: Reply) -> Result<Value> {
    let items: Vec<_> = match reply {
        Reply::Null | Reply::NullArray => return Ok(Value::Boolean(false)),
        Reply::Integer(number) => return Ok(Value::Number(number as f64)),
        Reply::Bulk(bytes) => return lua.create_string(bytes).map(Value::String),
        Reply::Status(text) => return lua.create_table_from([("ok", &*text)]).map(Value::Table),
        Reply::Error(text) => return lua.create_table_from([("err", text)]).map(Value::Table),
        Reply::Array(items) => items,
        Reply::Map(pairs) | Reply::Pairs(pairs) => {
            pairs.into_iter().flat_map(<[_; 2]>::from).collect()
        }
    };
    let list = lua.create_table_with_capacity(items.len(), 0)?;
    items.into_iter().try_for_each(|item| list.raw_push(to_lua(lua, item)?))?;
    Ok(Value::Table(list))
}

fn line(text: &LuaString) -> String {
    text.to_string_lossy().replace(char::is_control, " ")
}

/// `room` is the bytes that replies may still take. When it is 0, the reply is too large.
pub(super) fn to_reply(value: &Value, depth: usize, room: &mut usize) -> Result<Reply> {
    let reply = match value {
        _ if *room == 0 => return Err(mlua::Error::runtime("the reply is too large")),
        Value::Boolean(true) => Reply::Integer(1),
        Value::Integer(number) => Reply::Integer(*number),
        Value::Number(number) => Reply::Integer(*number as i64),
        Value::String(text) => Reply::Bulk(Bytes::copy_from_slice(&text.as_bytes())),
        Value::Table(_) if depth == MAX_DEPTH => Reply::error("reached lua stack limit"),
        Value::Table(table) => return table_to_reply(table, depth + 1, room),
        _ => Reply::Null,
    };
    *room = room.saturating_sub(reply.bytes());
    Ok(reply)
}

fn table_to_reply(table: &Table, depth: usize, room: &mut usize) -> Result<Reply> {
    *room = room.saturating_sub(size_of::<Reply>());
    let mut counted = |reply: Reply| {
        *room = room.saturating_sub(reply.bytes());
        Ok(reply)
    };
    if let Value::String(text) = table.raw_get("err")? {
        return counted(Reply::Error(line(&text)));
    } else if let Value::String(text) = table.raw_get("ok")? {
        return counted(Reply::status(line(&text)));
    } else if let Some(number) = table.raw_get("double").ok().flatten() {
        return counted(Reply::text(f64::to_string(&number)));
    } else if let Value::Table(map) = table.raw_get("map")? {
        let mut pair =
            |(key, value)| Ok((to_reply(&key, depth, room)?, to_reply(&value, depth, room)?));
        return map
            .pairs::<Value, Value>()
            .map(|it| pair(it?))
            .collect::<Result<_>>()
            .map(Reply::Map);
    }
    table
        .sequence_values()
        .map(|it| to_reply(&it?, depth, room))
        .collect::<Result<_>>()
        .map(Reply::Array)
}

/// The reply to a script that has raised `error`.
pub(super) fn to_error(error: &Value) -> Result<Reply> {
    Ok(match error {
        Value::Table(table) => match table.raw_get("err")? {
            Value::String(text) => Reply::Error(line(&text)),
            _ => Reply::error("unknown error"),
        },
        Value::Error(error) => {
            let mut cause = &**error;
            while let mlua::Error::CallbackError { cause: inner, .. } = cause {
                cause = inner;
            }
            return Err(cause.clone());
        }
        Value::String(text) => Reply::error(line(text)),
        other => Reply::error(other.to_string()?),
    })
}
