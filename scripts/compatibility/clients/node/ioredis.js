// Checks ioredis for scripts/compat. It takes HOST:PORT, the version of RESP and an unused key.

const { deepStrictEqual: expect, rejects } = require("node:assert");
const Redis = require("ioredis");

const [address, protocol, prefix] = process.argv.slice(2);

const checks = {
  async values(redis, key) {
    expect(await redis.set(key, "one", "EX", 3600, "NX"), "OK");
    expect(await redis.setrange(key, 3, "!"), 4);
    expect(await redis.mget(key, `${key}:absent`), ["one!", null]);
    await rejects(redis.lpush(key, "x"));
  },

  async hashes(redis, key) {
    expect(await redis.hset(key, { name: "Ada", visits: 1 }), 2);
    expect(await redis.hincrby(key, "visits", 2), 3);
    expect(await redis.hgetall(key), { name: "Ada", visits: "3" });
    expect((await redis.hscanStream(key, { match: "n*" }).toArray()).flat(), ["name", "Ada"]);
  },

  async transaction(redis, key) {
    const [set, wrong, all] = await redis
      .multi()
      .hset(key, "a", 1)
      .incr(key)
      .hgetall(key)
      .exec();
    expect([set, wrong[0].message.split(" ")[0], all], [[null, 1], "WRONGTYPE", [null, { a: "1" }]]);
    await rejects(redis.multi().del(key).call("get").exec(), /EXECABORT/);
    expect(await redis.exists(key), 1);
  },

  async watch(redis, key, other) {
    await redis.watch(key);
    await other.set(key, "another's");
    expect(await redis.multi().set(key, "mine").exec(), null);
    await redis.watch(key);
    expect(await redis.multi().getset(key, "mine").exec(), [[null, "another's"]]);
  },

  async script(redis, key) {
    const lua = "return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('del', KEYS[1]) or 0";
    redis.defineCommand("release", { numberOfKeys: 1, lua });
    await redis.set(key, "token");
    expect(await redis.release(key, "wrong"), 0);
    await redis.script("FLUSH");
    expect(await redis.release(key, "token"), 1);
  },

  async scanAndFlush(redis, key) {
    const keys = Array.from({ length: 50 }, (_, number) => `${key}:${number}`).sort();
    await redis.pipeline(keys.map((it) => ["set", it, "x"])).exec();
    const pages = await redis.scanStream({ match: `${key}:*`, count: 7 }).toArray();
    expect(pages.flat().sort(), keys);
    expect([await redis.flushdb(), await redis.dbsize()], ["OK", 0]);
  },
};

async function main() {
  const connect = () => new Redis(`redis://${address}/4`, { protocol: Number(protocol) });
  const [redis, other] = [connect(), connect()];
  for (const [name, check] of Object.entries(checks)) {
    await check(redis, `${prefix}:${name}`, other).catch((error) => {
      console.error(`${name}: ${error.message}`);
      process.exitCode = 1;
    });
  }
  await Promise.all([redis.quit(), other.quit()]);
}

main();
