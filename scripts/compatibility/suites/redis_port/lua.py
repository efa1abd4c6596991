"""Scripts for the random comparison. Each gets two keys and two arguments."""

# These run one random command, which is in ARGV.
RELAYS = [b"return redis.call(unpack(ARGV))", b"return redis.pcall(unpack(ARGV))"]
WITH_EFFECTS = [
    b"if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0",
    b"redis.call('set', KEYS[1], ARGV[1]) return redis.call('mget', KEYS[1], KEYS[2])",
    b"redis.call('hset', KEYS[1], 'f', ARGV[1]) return redis.call('hincrby', KEYS[1], 'g', 2)",
    b"redis.call('del', KEYS[1]) redis.call('hset', KEYS[1], 'g', 1) "
    b"return redis.call('hgetall', KEYS[1])",
    b"redis.call('rename', KEYS[1], KEYS[2]) return redis.call('type', KEYS[2])",
    b"redis.call('select', 1) return redis.call('append', KEYS[1], ARGV[2])",
    b"redis.call('mset', KEYS[1], 12, KEYS[2], 0.5) return redis.call('mget', unpack(KEYS))",
    b"local reply = redis.pcall('incr', KEYS[1]) return {type(reply), redis.call('type', KEYS[1])}",
    b"return {type(redis.call('get', KEYS[1])), redis.call('set', KEYS[1], 1).ok}",
    # What a script has written stays, although it then fails.
    b"redis.call('set', KEYS[1], ARGV[1]) error('stop')",
    b"redis.call('set', KEYS[1], ARGV[1]) return redis.call('hget', KEYS[1], 'f')",
    b"redis.call('set', KEYS[1], ARGV[1]) return redis.error_reply('MINE stop')",
]
VALUES = [
    *(b"", b"return nil", b"return true", b"return false", b"return 3.99", b"return -3.99"),
    *(b"return {}", b"return {1, 'a', {2, false, true}, nil, 3}", b"return {a = 1}"),
    *(b"return {KEYS, ARGV}", b"return {ok = 'FINE'}", b"return {err = 'MINE stop'}"),
    *(b"return redis.status_reply('FINE')", b"return {1, redis.error_reply('MINE stop')}"),
    *(b"return redis.sha1hex(ARGV[1])", b"return redis.log(redis.LOG_DEBUG, 'text')"),
    *(b"return tostring(tonumber(ARGV[1]))", b"return #redis.call('time')", b"return _VERSION"),
    b"return {string.format('%5.2f', 1 / 3), table.concat(ARGV, ','), math.floor(7 / 2)}",
    b"return {bit.band(12, 10), bit.bor(1, 6), bit.bxor(5, 1), bit.lshift(1, 31), bit.tohex(255)}",
    b"return {cjson.encode({1, 'a/b', true, {k = 0.5}}), cjson.encode({}), cjson.encode(2^40)}",
    b"""local it = cjson.decode('{"a": [1, "\\\\u00e9", null]}') """
    b"return {it.a[1], it.a[2], it.a[3] == cjson.null}",
    b"return (pcall(redis.call, 'nothing'))",
]
MISTAKES = [
    *(b"return (", b"return nothing", b"global = 1", b"return 1 + {}", b"return cjson.decode('{')"),
    *(b"return redis.call()", b"return redis.call('nothing')", b"return redis.call('get')"),
    *(b"return redis.call('get', {})", b"return redis.call('multi')", b"redis.call = nil"),
    *(b"return redis.call('eval', 'return 1', 0)", b"return redis.pcall('watch', KEYS[1])"),
    *(b"return os.time()", b"return io.stdout", b"return require('os')", b"return loadfile"),
]
SCRIPTS = [*WITH_EFFECTS, *WITH_EFFECTS, *VALUES, *MISTAKES]
