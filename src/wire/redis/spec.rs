//! The list of the commands, for COMMAND and for telling why one is refused.

use bytes::Bytes;

use super::command::wrong_arity;
use super::reply::Reply;
use super::string::integer;
use Access::*;

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
    /// Its arguments say how many keys it has.
    Script,
    Other,
}

/// The places of the first key and the last, and the step between keys.
type Keys = [i64; 3];
const NONE: Keys = [0, 0, 0];
const ONE: Keys = [1, 1, 1];
const TWO: Keys = [1, 2, 1];
const ALL: Keys = [1, -1, 1];
const PAIRS: Keys = [1, -1, 2];

/// A name, the number of words or the negated least number, the access, the keys, a group and a
/// summary.
struct Spec(&'static str, i64, Access, Keys, &'static str, &'static str);

/// Sorted by name.
const SPECS: &[Spec] = &[
    Spec("append", 3, Write, ONE, "string", "Adds to the end of a string."),
    Spec("auth", -2, Other, NONE, "connection", "Logs in."),
    Spec("client", -2, Other, NONE, "connection", "Names or identifies the connection."),
    Spec("command", -1, Other, NONE, "server", "Describes commands."),
    Spec("config", -2, Other, NONE, "server", "Shows the settings that concern durability."),
    Spec("copy", -3, Write, TWO, "generic", "Copies a key."),
    Spec("dbsize", 1, Read, NONE, "server", "Counts the keys."),
    Spec("decr", 2, Write, ONE, "string", "Subtracts one."),
    Spec("decrby", 3, Write, ONE, "string", "Subtracts a number."),
    Spec("del", -2, Write, ALL, "generic", "Deletes keys."),
    Spec("discard", 1, Other, NONE, "transactions", "Drops the queued commands."),
    Spec("echo", 2, Other, NONE, "connection", "Returns its argument."),
    Spec("eval", -3, Script, NONE, "scripting", "Runs a Lua script."),
    Spec("eval_ro", -3, Script, NONE, "scripting", "Runs a Lua script that only reads."),
    Spec("evalsha", -3, Script, NONE, "scripting", "Runs a loaded script."),
    Spec("evalsha_ro", -3, Script, NONE, "scripting", "Runs a loaded script that only reads."),
    Spec("exec", 1, Other, NONE, "transactions", "Runs the queued commands as one."),
    Spec("exists", -2, Read, ALL, "generic", "Counts the given keys that exist."),
    Spec("expire", -3, Write, ONE, "generic", "Sets the seconds that a key has left."),
    Spec("expireat", -3, Write, ONE, "generic", "Sets a key's end, in seconds since 1970."),
    Spec("expiretime", 2, Read, ONE, "generic", "Gives a key's end, in seconds since 1970."),
    Spec("flushall", -1, Write, NONE, "server", "Empties all databases."),
    Spec("flushdb", -1, Write, NONE, "server", "Empties the database."),
    Spec("get", 2, Read, ONE, "string", "Gives a string."),
    Spec("getdel", 2, Write, ONE, "string", "Gives a string and deletes it."),
    Spec("getex", -2, Write, ONE, "string", "Gives a string and changes its expiry."),
    Spec("getrange", 4, Read, ONE, "string", "Gives a part of a string."),
    Spec("getset", 3, Write, ONE, "string", "Replaces a string and gives the old one."),
    Spec("hdel", -3, Write, ONE, "hash", "Deletes fields."),
    Spec("hello", -1, Other, NONE, "connection", "Chooses the protocol's version."),
    Spec("hexists", 3, Read, ONE, "hash", "Tells whether a field exists."),
    Spec("hget", 3, Read, ONE, "hash", "Gives a field's value."),
    Spec("hgetall", 2, Read, ONE, "hash", "Gives all fields and values."),
    Spec("hincrby", 4, Write, ONE, "hash", "Adds an integer to a field."),
    Spec("hincrbyfloat", 4, Write, ONE, "hash", "Adds a fraction to a field."),
    Spec("hkeys", 2, Read, ONE, "hash", "Gives all fields."),
    Spec("hlen", 2, Read, ONE, "hash", "Counts the fields."),
    Spec("hmget", -3, Read, ONE, "hash", "Gives the values of fields."),
    Spec("hmset", -4, Write, ONE, "hash", "Sets fields."),
    Spec("hrandfield", -2, Read, ONE, "hash", "Gives fields at random."),
    Spec("hscan", -3, Read, ONE, "hash", "Gives a page of fields and values."),
    Spec("hset", -4, Write, ONE, "hash", "Sets fields and counts the new ones."),
    Spec("hsetnx", 4, Write, ONE, "hash", "Sets a field that does not exist."),
    Spec("hstrlen", 3, Read, ONE, "hash", "Gives the length of a field's value."),
    Spec("hvals", 2, Read, ONE, "hash", "Gives all values."),
    Spec("incr", 2, Write, ONE, "string", "Adds one."),
    Spec("incrby", 3, Write, ONE, "string", "Adds an integer."),
    Spec("incrbyfloat", 3, Write, ONE, "string", "Adds a fraction."),
    Spec("info", -1, Other, NONE, "server", "Describes the server."),
    Spec("keys", 2, Read, NONE, "generic", "Gives all keys that match a pattern."),
    Spec("mget", -2, Read, ALL, "string", "Gives several strings."),
    Spec("move", 3, Write, ONE, "generic", "Moves a key to another database."),
    Spec("mset", -3, Write, PAIRS, "string", "Sets several strings."),
    Spec("msetnx", -3, Write, PAIRS, "string", "Sets several strings if none exists."),
    Spec("multi", 1, Other, NONE, "transactions", "Begins to queue commands."),
    Spec("persist", 2, Write, ONE, "generic", "Removes a key's expiry."),
    Spec("pexpire", -3, Write, ONE, "generic", "Sets the milliseconds that a key has left."),
    Spec("pexpireat", -3, Write, ONE, "generic", "Sets a key's end, in ms since 1970."),
    Spec("pexpiretime", 2, Read, ONE, "generic", "Gives a key's end, in ms since 1970."),
    Spec("ping", -1, Other, NONE, "connection", "Checks the connection."),
    Spec("psetex", 4, Write, ONE, "string", "Sets a string for some milliseconds."),
    Spec("pttl", 2, Read, ONE, "generic", "Gives the milliseconds that a key has left."),
    Spec("quit", -1, Other, NONE, "connection", "Closes the connection."),
    Spec("rename", 3, Write, TWO, "generic", "Renames a key."),
    Spec("renamenx", 3, Write, TWO, "generic", "Renames a key if the name is free."),
    Spec("scan", -2, Read, NONE, "generic", "Gives a page of keys."),
    Spec("script", -2, Other, NONE, "scripting", "Loads, finds or forgets scripts."),
    Spec("select", 2, Other, NONE, "connection", "Chooses a database."),
    Spec("set", -3, Write, ONE, "string", "Sets a string."),
    Spec("setex", 4, Write, ONE, "string", "Sets a string for some seconds."),
    Spec("setnx", 3, Write, ONE, "string", "Sets a string that does not exist."),
    Spec("setrange", 4, Write, ONE, "string", "Overwrites a part of a string."),
    Spec("strlen", 2, Read, ONE, "string", "Gives a string's length."),
    Spec("substr", 4, Read, ONE, "string", "Gives a part of a string."),
    Spec("time", 1, Other, NONE, "server", "Gives the server's time."),
    Spec("touch", -2, Read, ALL, "generic", "Counts the given keys that exist."),
    Spec("ttl", 2, Read, ONE, "generic", "Gives the seconds that a key has left."),
    Spec("type", 2, Read, ONE, "generic", "Gives a key's type."),
    Spec("unlink", -2, Write, ALL, "generic", "Deletes keys."),
    Spec("unwatch", 1, Other, NONE, "transactions", "Forgets the watched keys."),
    Spec("watch", -2, Other, ALL, "transactions", "Has EXEC fail if a key changes."),
];

/// The commands of the types that corelog leaves out, with the name of the type.
const LEFT_OUT: [(&str, &str); 5] = [
    (
        "lists",
        "blmove blmpop blpop brpop brpoplpush lindex linsert llen lmove lmpop lpop lpos lpush \
         lpushx lrange lrem lset ltrim rpop rpoplpush rpush rpushx",
    ),
    (
        "sets",
        "sadd scard sdiff sdiffstore sinter sintercard sinterstore sismember smembers smismember \
         smove spop srandmember srem sscan sunion sunionstore",
    ),
    ("sorted sets", "z* bz*"),
    ("streams", "x*"),
    ("pub/sub", "publish spublish pubsub *subscribe"),
];

fn find(name: &[u8]) -> Option<&'static Spec> {
    let lowercase = || name.iter().map(u8::to_ascii_lowercase);
    SPECS.binary_search_by(|spec| spec.0.bytes().cmp(lowercase())).ok().map(|at| &SPECS[at])
}

/// Whether there is such a command, and it may have this many words.
pub fn is_well_formed(words: &[Bytes]) -> bool {
    let (count, spec) = (words.len() as i64, words.first().and_then(|name| find(name)));
    spec.is_some_and(|Spec(_, arity, ..)| count == *arity || (*arity < 0 && count >= -arity))
}

/// Whether it is a command that can write, whatever these arguments make it do.
pub(super) fn is_write(words: &[Bytes]) -> bool {
    is_well_formed(words) && find(&words[0]).is_some_and(|spec| spec.2 == Write)
}

/// The reply to a request that could not be read as a command.
pub(super) fn refusal(name: &str) -> Reply {
    if find(name.as_bytes()).is_some() {
        return wrong_arity(name);
    }
    let is_among = |names: &str| {
        names.split(' ').any(|it| crate::base::types::glob::matches(it.as_bytes(), name.as_bytes()))
    };
    match LEFT_OUT.iter().find(|(_, names)| is_among(names)) {
        Some((kind, _)) => Reply::error(format_args!(
            "unknown command '{name}': corelog does not support {kind}, only strings and hashes; \
             use a share group for a job queue, and a topic for a stream"
        )),
        None => Reply::error(format_args!("unknown command '{name}': corelog does not support it")),
    }
}

pub(super) fn unknown_subcommand(part: &str) -> Reply {
    Reply::error(format_args!("unknown subcommand '{part}': corelog does not support it"))
}

impl Spec {
    fn info(&self) -> Reply {
        let Spec(name, arity, access, keys, group, _) = *self;
        let (flags, category): (&[_], _) = match access {
            Read => (&["readonly"], Some("read")),
            Write => (&["write"], Some("write")),
            Script => (&["noscript", "movablekeys"], None),
            Other => (&[], None),
        };
        let categories =
            category.into_iter().chain([group]).map(|it| Reply::status(format!("@{it}")));
        let flags = Reply::Array(flags.iter().map(|it| Reply::status(*it)).collect());
        let head = [Reply::text(name), Reply::Integer(arity), flags];
        // Tips, key specifications and subcommands follow the categories.
        let lists = [categories.collect(), Vec::new(), Vec::new(), Vec::new()].map(Reply::Array);
        Reply::Array(head.into_iter().chain(keys.map(Reply::Integer)).chain(lists).collect())
    }

    fn documentation(&self) -> (Reply, Reply) {
        let fields = [("summary", self.5), ("group", self.4)];
        (
            Reply::text(self.0),
            Reply::Map(fields.map(|(a, b)| (Reply::text(a), Reply::text(b))).into()),
        )
    }
}

fn keys_of(words: &[Bytes]) -> Result<Reply, &'static str> {
    let Spec(_, _, access, [first, last, step], ..) =
        *words.first().and_then(|name| find(name)).ok_or("Invalid command specified")?;
    if !is_well_formed(words) {
        return Err("Invalid number of arguments specified for command");
    }
    let keys = match access {
        Script => integer(&words[2]).and_then(|count| words[3..].get(..count.try_into().ok()?)),
        _ if first == 0 => return Err("The command has no key arguments"),
        _ => words.get(1..if last < 0 { words.len() } else { last as usize + 1 }),
    };
    let keys = keys.ok_or("Invalid arguments specified for command")?.iter();
    Ok(Reply::Array(keys.step_by(step.max(1) as usize).cloned().map(Reply::Bulk).collect()))
}

/// The reply to COMMAND.
pub(super) fn describe(part: &str, words: &[Bytes]) -> Reply {
    let chosen = || match words {
        [] => Vec::from_iter(SPECS.iter().map(Some)),
        names => names.iter().take(4 * SPECS.len()).map(|name| find(name)).collect(),
    };
    match (part, words) {
        ("" | "info", _) => {
            Reply::Array(chosen().iter().map(|it| it.map_or(Reply::Null, Spec::info)).collect())
        }
        ("docs", _) => {
            Reply::Map(chosen().into_iter().flatten().map(Spec::documentation).collect())
        }
        ("count", []) => Reply::Integer(SPECS.len() as i64),
        ("list", []) => Reply::Array(SPECS.iter().map(|it| Reply::text(it.0)).collect()),
        ("getkeys", _) => keys_of(words).unwrap_or_else(Reply::error),
        _ => unknown_subcommand(part),
    }
}

#[test]
fn the_list_agrees_with_the_parser() {
    use super::Command;

    assert!(SPECS.is_sorted_by_key(|spec| spec.0));
    for Spec(name, arity, access, ..) in SPECS {
        let parse =
            |count: i64| Command::parse(name.as_bytes(), &vec!["1".into(); count as usize - 1]);
        let is_refused =
            |count| matches!(parse(count), Command::Answered(it) if it == wrong_arity(name));
        assert!(!is_refused(arity.abs()), "{name}");
        assert!(arity.abs() == 1 || is_refused(arity.abs() - 1), "{name}");
        assert!(*arity < 0 || is_refused(arity + 1), "{name}");
        if matches!(access, Read | Write) && *name != "getex" {
            assert_eq!(parse(arity.abs()).writes(), *access == Write, "{name}");
        }
    }
}
