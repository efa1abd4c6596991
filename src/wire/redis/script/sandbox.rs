//! A Lua interpreter with what Redis gives its scripts, and with bounds on time and memory.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use mlua::chunk::ChunkMode;
use mlua::{
    Function, HookTriggers, Lua, LuaOptions, LuaString, Result, StdLib, Table, Value, VmState,
};

use super::{json, pattern};

const MAX_MEMORY_BYTES: usize = 32 << 20;
const KEPT_MEMORY_BYTES: usize = 8 << 20;
const MAX_COMPILED: usize = 1024;
/// One instruction can copy megabytes.
const INSTRUCTIONS_PER_CHECK: u32 = 200;

/// It is given the functions that are written in Rust. It returns the environment of scripts, and
/// the function that runs one. All that scripts share is behind userdata, which they cannot change.
const PRELUDE: &str = r#"
local native, host = ...
local error, getmetatable, newproxy, pcall, rawget, select, tonumber, tostring, type =
    error, getmetatable, newproxy, pcall, rawget, select, tonumber, tostring, type
local function refuse() error("Attempt to modify a readonly table", 2) end
local function frozen(fields)
    local proxy = newproxy(true)
    local meta = getmetatable(proxy)
    meta.__index, meta.__newindex, meta.__metatable = fields, refuse, false
    return proxy
end
local function checked(failed, ...)
    if failed then error((...), 3) end
    return ...
end

local function caught(ok, ...)
    if ok then return true, ... end
    local problem = ...
    if native.has_run_out() or problem == "not enough memory" then error(problem, 0) end
    if type(problem) == "userdata" then return false, tostring(problem) end
    return false, type(problem) == "table" and rawget(problem, "err") or problem
end
local function handled(handler, ok, ...)
    if ok then return true, ... end
    return false, (handler(...))
end

local rep, insert, sort = string.rep, table.insert, table.sort
local floor, ceil = math.floor, math.ceil
-- Lua's C functions overflow on large places, and round them in their own way.
local function place(given, usual)
    local number = given == nil and usual or tonumber(given)
    if not number or number ~= number then error("bad argument (number expected)", 3) end
    if number < 0 then return number < -2 ^ 29 and -2 ^ 29 or ceil(number) end
    return number > 2 ^ 29 and 2 ^ 29 or floor(number)
end

for name, repeats in pairs{find = false, match = false, gmatch = true, gsub = true} do
    local search = string[name]
    string[name] = function(text, pattern, third, ...)
        if not repeats then third = place(third, 1) end
        local plain = name == "find" and (...) and true or false
        local replacement = name == "gsub" and type(third) == "string" and #third or 0
        native.try_pattern(name, text, pattern, not repeats and third or nil, plain, replacement)
        return search(text, pattern, third, ...)
    end
end
-- The clock is read only while Lua code runs.
local function is_less(a, b) return a < b end
function table.sort(list, less)
    return sort(list, less and function(a, b) return less(a, b) end or is_less)
end
table.foreach, table.foreachi = nil, nil
function string.rep(text, count) return text == "" and text or rep(text, count) end
function table.insert(list, ...)
    local at = select('#', ...) == 2 and tonumber((...)) or 1
    if not (at >= 0 and at < 2 ^ 31) then error("position out of bounds", 2) end
    return insert(list, ...)
end
function math.random(low, high)
    if not low then return native.random() end
    if not high then low, high = 1, low end
    if low + 0 > high + 0 then error("bad argument to 'random' (interval is empty)", 2) end
    return floor(native.random() * (floor(high) - floor(low) + 1)) + floor(low)
end
math.randomseed, string.dump, string.gfind = native.seed, nil, nil
getmetatable("").__metatable = false

local bit = {tobit = function(a) return native.bits("bor", a, 0) end}
function bit.bnot(a) return native.bits("bxor", a, -1) end
function bit.tohex(a) return string.format("%08x", bit.tobit(a) % 2 ^ 32) end
for _, name in ipairs{"band", "bor", "bxor", "lshift", "rshift", "arshift", "rol", "ror"} do
    bit[name] = function(value, ...)
        for _, other in ipairs{...} do value = native.bits(name, value, other) end
        return bit.tobit(value)
    end
end

local redis = {
    REDIS_VERSION = "7.0.0", REDIS_VERSION_NUM = 0x070000,
    LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3,
    sha1hex = native.sha1hex, log = native.log,
}
function redis.pcall(...) return host({...}, select('#', ...)) end
function redis.call(...)
    local reply = host({...}, select('#', ...))
    if type(reply) == "table" and reply.err then error(reply) end
    return reply
end
function redis.error_reply(text)
    text = text:sub(1, 1) == "-" and text:sub(2) or text
    return {err = text:find(" ", 1, true) and text or "ERR " .. text}
end
function redis.status_reply(text) return {ok = text} end
function redis.replicate_commands() return true end
function redis.setresp(version) if version ~= 2 then error("scripts speak only RESP2", 2) end end

local globals = {
    _VERSION = _VERSION, assert = assert, error = error, getmetatable = getmetatable,
    ipairs = ipairs, next = next, pairs = pairs, rawequal = rawequal, rawget = rawget,
    rawset = rawset, select = select, setmetatable = setmetatable, tonumber = tonumber,
    tostring = tostring, type = type,
    bit = frozen(bit), math = frozen(math), string = frozen(string), table = frozen(table),
    redis = frozen(redis), server = frozen(redis),
    cjson = frozen{
        null = native.null,
        encode = function(value) return (checked(native.encode(value))) end,
        decode = function(text) return (checked(native.decode(text))) end,
    },
}
function globals.unpack(list, first, last)
    return unpack(list, place(first, 1), place(last, #list))
end
function globals.pcall(...) return caught(pcall(...)) end
function globals.xpcall(body, handler) return handled(handler, caught(pcall(body))) end
globals._G = frozen(globals)
setmetatable(globals, {__index = function(_, name)
    error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
end})

return setmetatable({}, {__index = globals, __newindex = refuse}), function(body, call, keys, argv)
    host, globals.KEYS, globals.ARGV = call, keys, argv
    local ok, value = pcall(body)
    host, globals.KEYS, globals.ARGV = nil, nil, nil
    return ok, value
end
"#;

/// When the running script must stop, and its random numbers.
pub(super) struct Clock {
    deadline: Cell<Instant>,
    has_run_out: Cell<bool>,
    random: RefCell<fastrand::Rng>,
}

impl Clock {
    pub fn start(&self, deadline: Instant, seed: u64) {
        self.deadline.set(deadline);
        self.has_run_out.set(false);
        self.random.borrow_mut().seed(seed);
    }

    pub fn shorten(&self, left: Duration) {
        self.deadline.set(self.deadline.get().min(Instant::now() + left));
    }

    pub fn has_run_out(&self) -> bool {
        self.has_run_out.get()
    }

    pub fn check(&self) -> Result<()> {
        self.has_run_out.set(Instant::now() >= self.deadline.get());
        if self.has_run_out() { Err(mlua::Error::runtime("the time is up")) } else { Ok(()) }
    }
}

pub(super) struct Sandbox {
    compiled: HashMap<[u8; 20], Function>,
    environment: Table,
    runner: Function,
    clock: Rc<Clock>,
    lua: Lua,
}

fn bits(name: &str, a: f64, b: f64) -> i32 {
    let [a, b] = [a, b].map(|it| it.round_ties_even() as i64 as u32);
    (match name {
        "band" => a & b,
        "bor" => a | b,
        "bxor" => a ^ b,
        "lshift" => a.wrapping_shl(b),
        "rshift" => a.wrapping_shr(b),
        "arshift" => (a as i32).wrapping_shr(b) as u32,
        "rol" => a.rotate_left(b),
        _ => a.rotate_right(b),
    }) as i32
}

fn natives(lua: &Lua, clock: &Rc<Clock>) -> Result<Table> {
    let [late, searching, encoding, drawing, seeding] = [clock; 5].map(Rc::clone);
    type Arguments = (LuaString, LuaString, LuaString, Option<f64>, bool, usize);
    let try_pattern = move |_: &Lua, arguments: Arguments| {
        let (name, text, pattern, from, is_plain, replacement_bytes) = arguments;
        let (is_find, is_free) = (name == "find", name == "gmatch");
        let search = pattern::Search { from, is_plain, is_find, is_free, replacement_bytes };
        search.rehearse(&text.as_bytes(), &pattern.as_bytes(), &|| searching.check())
    };
    let encode = move |lua: &Lua, value| json::encode(lua, value, &|| encoding.check());
    let log = |_: &Lua, (_, text): (Value, LuaString)| {
        tracing::debug!("a script says: {}", text.as_bytes().escape_ascii());
        Ok(())
    };
    let seed = move |_: &Lua, seed: f64| {
        seeding.random.borrow_mut().seed(seed.to_bits());
        Ok(())
    };
    let functions = [
        ("has_run_out", lua.create_function(move |_, ()| Ok(late.has_run_out()))?),
        ("try_pattern", lua.create_function(try_pattern)?),
        ("random", lua.create_function(move |_, ()| Ok(drawing.random.borrow_mut().f64()))?),
        ("seed", lua.create_function(seed)?),
        ("bits", lua.create_function(|_, (name, a, b): (String, _, _)| Ok(bits(&name, a, b)))?),
        (
            "sha1hex",
            lua.create_function(|_, it: LuaString| Ok(super::hex(super::sha(&it.as_bytes()))))?,
        ),
        ("log", lua.create_function(log)?),
        ("encode", lua.create_function(encode)?),
        ("decode", lua.create_function(json::decode)?),
    ];
    let natives = lua.create_table_from(functions)?;
    natives.set("null", Value::NULL).map(|()| natives)
}

impl Sandbox {
    pub fn new() -> Result<Sandbox> {
        let lua = Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH, LuaOptions::new())?;
        let random = fastrand::Rng::with_seed(0).into();
        let clock =
            Rc::new(Clock { deadline: Instant::now().into(), has_run_out: false.into(), random });
        let (environment, runner) =
            lua.load(PRELUDE).set_name("=redis").call(natives(&lua, &clock)?)?;
        let (triggers, watched) =
            (HookTriggers::new().every_nth_instruction(INSTRUCTIONS_PER_CHECK), clock.clone());
        lua.set_global_hook(triggers, move |_, _| watched.check().map(|()| VmState::Continue))?;
        lua.set_memory_limit(MAX_MEMORY_BYTES)?;
        Ok(Sandbox { compiled: HashMap::new(), environment, runner, clock, lua })
    }

    pub fn clock(&self) -> Rc<Clock> {
        self.clock.clone()
    }

    pub fn is_worth_keeping(&self) -> bool {
        self.compiled.len() < MAX_COMPILED && self.lua.used_memory() < KEPT_MEMORY_BYTES
    }

    pub fn compile(&mut self, sha: [u8; 20], source: &[u8]) -> Result<Function> {
        if let Some(function) = self.compiled.get(&sha) {
            return Ok(function.clone());
        }
        // Lua 5.1 takes any source that starts with an escape as bytecode, which it does not check.
        let start = if source.starts_with(b"#!lua") { "--" } else { " " };
        let chunk = self.lua.load([start.as_bytes(), source].concat()).set_mode(ChunkMode::Text);
        let function = chunk
            .set_name("@user_script")
            .set_environment(self.environment.clone())
            .into_function()?;
        self.compiled.insert(sha, function.clone());
        Ok(function)
    }

    /// Returns whether the function has returned, and its value or its error. `host` gets the
    /// words of a command, and their number.
    pub fn call(
        &self,
        function: &Function,
        [keys, arguments]: [&[Bytes]; 2],
        host: impl FnMut(&Lua, (Table, usize)) -> Result<Value>,
    ) -> Result<(bool, Value)> {
        let list =
            |words: &[Bytes]| self.lua.create_sequence_from(words.iter().map(LuaString::wrap));
        self.lua.scope(|scope| {
            self.runner.call((
                function,
                scope.create_function_mut(host)?,
                list(keys)?,
                list(arguments)?,
            ))
        })
    }
}
