// Command tier is a small S3 server on loopback, and the two readers that are compared through it.
//
//	tier -dir /mnt/scratch store
//	tier -port 9000 -parallel 16 download /bucket/key...
//	tier -port 9092 -topic backlog -partitions 16 -parallel 4 drain
//
// Each prints its results as lines of JSON.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func report(value any) {
	must(json.NewEncoder(os.Stdout).Encode(value))
}

// timeReaders runs `count` readers at once. Each returns the bytes that it has read.
func timeReaders(count int, read func(reader int) int64) {
	var bytes atomic.Int64
	var readers sync.WaitGroup
	began := time.Now()
	for reader := range count {
		readers.Go(func() { bytes.Add(read(reader)) })
	}
	readers.Wait()
	report(map[string]any{"bytes": bytes.Load(), "seconds": time.Since(began).Seconds()})
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("tier: ")
	dir := flag.String("dir", "", "where the store keeps large objects (default: it discards them)")
	port := flag.Int("port", 0, "the server's port on loopback")
	parallel := flag.Int("parallel", 1, "requests at once, or consumers")
	topic := flag.String("topic", "", "the topic to drain")
	partitions := flag.Int("partitions", 1, "its partitions")
	flag.Parse()
	switch mode := flag.Arg(0); {
	case mode == "store":
		serve(newBucket(*dir))
	case mode == "download" && *port != 0:
		download(*port, *parallel, flag.Args()[1:])
	case mode == "drain" && *port != 0 && *parallel <= *partitions:
		drain(*port, *topic, *partitions, *parallel)
	default:
		log.Fatal("give store, or -port and then download or drain")
	}
}
