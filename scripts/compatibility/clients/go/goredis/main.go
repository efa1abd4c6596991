// Checks go-redis for scripts/compat. It takes HOST:PORT, the version of RESP and an unused key.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"reflect"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

var ctx = context.Background()

func expect[T any](what string, command interface{ Result() (T, error) }, wanted T) {
	if got, err := command.Result(); err != nil || !reflect.DeepEqual(got, wanted) {
		log.Fatalf("%s: expected %v, got %v and the error %v", what, wanted, got, err)
	}
}

func expectError(what string, got, wanted error) {
	if got != wanted {
		log.Fatalf("%s: expected the error %v, got %v", what, wanted, got)
	}
}

func values(client *redis.Client, key string) {
	expectError("GET of an absent key", client.Get(ctx, key).Err(), redis.Nil)
	expect("SET NX", client.SetNX(ctx, key, "one two", time.Hour), true)
	expect("GETRANGE", client.GetRange(ctx, key, -3, -1), "two")
	expect("COPY", client.Copy(ctx, key, key+":copy", client.Options().DB, false), 1)
	expect("MGET", client.MGet(ctx, key+":copy", key+":absent"), []any{"one two", nil})
	expectError("TIME", client.Time(ctx).Err(), nil)
}

func hashes(client *redis.Client, key string) {
	type user struct {
		Name   string `redis:"name"`
		Visits int    `redis:"visits"`
	}
	expect("HSET", client.HSet(ctx, key, user{"Ada", 1}), 2)
	expect("HINCRBY", client.HIncrBy(ctx, key, "visits", 2), 3)
	expect("HGETALL", client.HGetAll(ctx, key), map[string]string{"name": "Ada", "visits": "3"})
	expect("HDEL", client.HDel(ctx, key, "visits"), 1)
	pairs := []redis.KeyValue{{Key: "name", Value: "Ada"}}
	expect("HRANDFIELD", client.HRandFieldWithValues(ctx, key, 5), pairs)
}

func transaction(client *redis.Client, key string) {
	batch := client.TxPipeline()
	batch.Set(ctx, key, 1, 0)
	count, expires := batch.Incr(ctx, key), batch.Expire(ctx, key, time.Hour)
	_, err := batch.Exec(ctx)
	expectError("EXEC", err, nil)
	expect("INCR", count, 2)
	expect("EXPIRE", expires, true)
}

func watch(client *redis.Client, key string) {
	appendAfter := func(meanwhile func()) error {
		return client.Watch(ctx, func(tx *redis.Tx) error {
			meanwhile()
			batch := tx.TxPipeline()
			batch.Append(ctx, key, "!")
			_, err := batch.Exec(ctx)
			return err
		}, key)
	}
	disturb := func() { client.Set(ctx, key, "another's", 0) }
	expectError("EXEC after another's write", appendAfter(disturb), redis.TxFailedErr)
	expectError("an undisturbed EXEC", appendAfter(func() {}), nil)
	expect("GET", client.Get(ctx, key), "another's!")
}

func script(client *redis.Client, key string) {
	add := redis.NewScript("return {redis.call('INCRBY', KEYS[1], ARGV[1]), KEYS[1]}")
	expect("SCRIPT FLUSH", client.ScriptFlush(ctx), "OK")
	expect[any]("by its text", add.Run(ctx, client, []string{key}, 2), []any{int64(2), key})
	expect[any]("by its digest", add.EvalSha(ctx, client, []string{key}, 3), []any{int64(5), key})
	read := redis.NewScript("return redis.call('GET', KEYS[1])")
	expect[any]("read-only", read.RunRO(ctx, client, []string{key}), "5")
}

// The library's ring and cluster clients route by these descriptions.
func descriptions(client *redis.Client, _ string) {
	all, err := client.Command(ctx).Result()
	expectError("COMMAND", err, nil)
	if get := all["hget"]; get == nil || get.Arity != 3 || get.FirstKeyPos != 1 || !get.ReadOnly {
		log.Fatalf("COMMAND describes HGET as %+v", get)
	}
}

func scanAndFlush(client *redis.Client, key string) {
	unseen := map[string]bool{}
	batch := client.Pipeline()
	for number := range 50 {
		name := fmt.Sprint(key, ":", number)
		unseen[name] = true
		batch.Set(ctx, name, "x", 0)
	}
	_, err := batch.Exec(ctx)
	expectError("the pipeline", err, nil)
	keys := client.Scan(ctx, 0, key+":*", 7).Iterator()
	for keys.Next(ctx) {
		delete(unseen, keys.Val())
	}
	if keys.Err() != nil || len(unseen) > 0 {
		log.Fatalf("SCAN missed %v, with the error %v", unseen, keys.Err())
	}
	expect("FLUSHDB", client.FlushDB(ctx), "OK")
	expect("DBSIZE", client.DBSize(ctx), 0)
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: goredis HOST:PORT PROTOCOL KEY")
	}
	protocol, err := strconv.Atoi(os.Args[2])
	expectError("the protocol", err, nil)
	client := redis.NewClient(&redis.Options{Addr: os.Args[1], Protocol: protocol, DB: 5})
	defer client.Close()
	checks := []func(*redis.Client, string){
		values, hashes, transaction, watch, script, descriptions, scanAndFlush,
	}
	for number, check := range checks {
		check(client, fmt.Sprint(os.Args[3], ":", number))
	}
}
