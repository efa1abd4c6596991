// Command jetstream publishes to new streams of a NATS server on loopback, and prints the rate of
// acknowledged records as JSON. It fails unless the streams then hold exactly those records.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const timeout = 2 * time.Minute

var (
	port         = flag.Int("port", 0, "the server's port on loopback")
	streams      = flag.Int("streams", 16, "streams, which each publisher takes in turn")
	connections  = flag.Int("connections", 1, "connections")
	inFlight     = flag.Int("in-flight", 1, "unacknowledged records or batches on each connection")
	batchRecords = flag.Int("batch-records", 1, "records in an atomic batch; 1 sends no batches")
	recordSize   = flag.Int("record-size", 300, "bytes in a record")
	warmUp       = flag.Duration("warm-up", time.Second, "load before the window")
	duration     = flag.Duration("duration", 5*time.Second, "the measured window")
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func streamName(index int) string { return fmt.Sprintf("load-%d", index) }

// run returns the number of acknowledged records, once nothing is in flight.
func run(publishers []*publisher, length time.Duration) uint64 {
	var acknowledged atomic.Uint64
	var group sync.WaitGroup
	deadline := time.Now().Add(length)
	for _, it := range publishers {
		group.Go(func() {
			for time.Now().Before(deadline) {
				acknowledged.Add(must(it.publish()))
			}
		})
	}
	group.Wait()
	return acknowledged.Load()
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("jetstream: ")
	flag.Parse()
	if min(*port, *streams, *connections, *inFlight, *batchRecords, *recordSize) < 1 {
		log.Fatal("give -port, and only positive counts and sizes")
	}
	address, background := fmt.Sprintf("nats://127.0.0.1:%d", *port), context.Background()
	admin := must(jetstream.New(must(nats.Connect(address)), jetstream.WithDefaultTimeout(timeout)))
	var created []jetstream.Stream
	for index := range *streams {
		created = append(created, must(admin.CreateStream(background, jetstream.StreamConfig{
			Name:               streamName(index),
			Storage:            jetstream.FileStorage,
			AllowAtomicPublish: *batchRecords > 1,
		})))
	}
	var publishers []*publisher
	for range *connections {
		link := must(nats.Connect(address, nats.NoReconnect()))
		for range *inFlight {
			publishers = append(publishers, newPublisher(link, len(publishers)))
		}
	}

	earlier := run(publishers, *warmUp)
	start, cpu := time.Now(), cpuSeconds()
	records := run(publishers, *duration)
	seconds, cpu := time.Since(start).Seconds(), cpuSeconds()-cpu

	stored := uint64(0)
	for _, stream := range created {
		stored += must(stream.Info(background)).State.Msgs
	}
	if stored != earlier+records {
		log.Fatalf("the streams hold %d records, but %d were acknowledged", stored, earlier+records)
	}
	must(0, json.NewEncoder(os.Stdout).Encode(map[string]float64{
		"records_per_second": float64(records) / seconds,
		"client_cpu_share":   cpu / seconds,
	}))
}
