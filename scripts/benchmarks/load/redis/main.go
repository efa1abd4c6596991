// Command redis sends one workload to a Redis port on loopback, checks every reply, and prints what
// it measured as JSON. It uses one thread, and little CPU time outside the kernel.
//
//	redis -port 6379 -once -pipeline 100 set
//	redis -port 6379 -pipeline 16 -duration 10s get
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"time"
)

const usage = `Usage: %s -port PORT [flags] WORKLOAD

Workloads:
  set    SET
  get    GET, of keys that "-once set" has written with the same -value-size
  hset   HSET of one field; -keys counts the fields of all hashes
  multi  MULTI, SET, INCR, EXPIRE and EXEC, sent together
  lock   SET NX PX, and after its reply redis-py's release script through EVALSHA

Flags:
`

// A client does not read while it sends, so a pipeline's replies must fit in the socket's buffers.
const mostPipeline = 4096

type options struct {
	port, clients, pipeline, valueSize int
	keys, fields, rewrite              uint64
	duration                           time.Duration
	once                               bool
	workload                           string
}

func parseOptions() options {
	var it options
	flag.IntVar(&it.port, "port", 0, "the server's port on 127.0.0.1")
	flag.IntVar(&it.clients, "clients", 50, "connections")
	flag.IntVar(&it.pipeline, "pipeline", 1, "operations that a client sends before it waits")
	flag.IntVar(&it.valueSize, "value-size", 3, "bytes in a value")
	flag.Uint64Var(&it.keys, "keys", 100_000, "keys to choose from")
	flag.Uint64Var(&it.fields, "fields", 10, "fields in each hash")
	flag.DurationVar(&it.duration, "duration", 2*time.Second, "how long to use random keys")
	flag.BoolVar(&it.once, "once", false, "use every key once, in scattered order, and then end")
	flag.Uint64Var(&it.rewrite, "rewrite", 0, "with -once, the percentage of operations that repeat an earlier key")
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, usage, os.Args[0])
		flag.PrintDefaults()
	}
	flag.Parse()
	it.workload = flag.Arg(0)
	switch {
	case flag.NArg() != 1 || it.port < 1 || it.port > 65535:
		flag.Usage()
		os.Exit(2)
	case min(it.clients, it.pipeline, it.valueSize) < 1 || min(it.keys, it.fields) < 1 || it.duration <= 0:
		log.Fatal("a count, size or duration is not positive; give more than 0")
	case it.pipeline > mostPipeline || it.keys > mostKeys || it.rewrite > 99:
		log.Fatalf("give at most -pipeline %d, -keys %d and -rewrite 99", mostPipeline, uint64(mostKeys))
	}
	return it
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("redis load: ")
	runtime.GOMAXPROCS(1)
	options := parseOptions()
	workload, err := newWorkload(options)
	if err != nil {
		log.Fatal(err)
	}
	result, err := run(options, workload)
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(result)
	}
	if err != nil {
		log.Fatal(err)
	}
}
