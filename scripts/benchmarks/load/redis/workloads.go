package main

import (
	"crypto/sha1"
	"errors"
	"fmt"
	"strings"
)

// The script of redis-py's Lock.release.
const releaseScript = `
        local token = redis.call('get', KEYS[1])
        if not token or token ~= ARGV[1] then
            return 0
        end
        redis.call('del', KEYS[1])
        return 1
    `

const (
	ok, queued = "+OK\r\n", "+QUEUED\r\n"
	integer    = ":" + string(anyNumber) + "\r\n"
	tokenSize  = 32
)

// exchange is one round trip.
type exchange struct{ request, reply template }

func newExchange(request, reply string) exchange {
	return exchange{newTemplate(request), newTemplate(reply)}
}

type workload struct {
	// Sent once, before the clock starts.
	setUp []exchange
	// The round trips of one operation.
	steps []exchange
	// How many consecutive numbers are fields of one key.
	fields uint64
	// Whether operations that are in progress together need different keys.
	exclusive bool
	values    values
}

func newWorkload(options options) (*workload, error) {
	made := &workload{fields: 1, values: newValues(max(options.valueSize, tokenSize))}
	step := func(request, reply string) { made.steps = append(made.steps, newExchange(request, reply)) }
	key, value := "key:"+keyDigits, strings.Repeat(valueMark, options.valueSize)
	switch options.workload {
	case "set":
		step(command("SET", key, value), ok)
	case "get":
		step(command("GET", key), bulk(value))
	case "hset":
		made.fields = options.fields
		step(command("HSET", "hash:"+keyDigits, "field:"+fieldDigits, value), integer)
	case "multi":
		counter := "count:" + keyDigits
		body := command("SET", key, value) + command("INCR", counter) + command("EXPIRE", counter, "3600")
		step(command("MULTI")+body+command("EXEC"), ok+queued+queued+queued+"*3\r\n"+ok+integer+":1\r\n")
	case "lock":
		if options.once || options.keys < uint64(options.clients*options.pipeline) {
			return nil, errors.New("lock needs a key for each operation in progress; raise -keys, and leave out -once")
		}
		lock, token := "lock:"+keyDigits, strings.Repeat(valueMark, tokenSize)
		digest := fmt.Sprintf("%x", sha1.Sum([]byte(releaseScript)))
		made.exclusive = true
		made.setUp = []exchange{newExchange(command("SCRIPT", "LOAD", releaseScript), bulk(digest))}
		step(command("SET", lock, token, "NX", "PX", "30000"), ok)
		step(command("EVALSHA", digest, "1", lock, token), ":1\r\n")
	default:
		return nil, fmt.Errorf("there is no workload %q; see -help", options.workload)
	}
	return made, nil
}
