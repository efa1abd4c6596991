// Command queues loads a work queue on loopback: a share group, or work-queue streams of NATS.
//
// It reads one command from each line of its input, and answers each with a line of JSON. So its
// caller can read the server's counters between two steps, and the consumers join only once.
//
//	queues -port 9092 -consumers 10 share   takes the commands in backlog.go
//	queues -port 4222 -consumers 10 nats    takes the same
//	queues -port 9092 -consumers 10 delays  takes the commands in delays.go
package main

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"time"
)

const timeout = 2 * time.Minute

var (
	port       = flag.Int("port", 0, "the server's port on loopback")
	name       = flag.String("name", "jobs", "the name of the topic and of the group")
	partitions = flag.Int("partitions", 1, "the topic's partitions, or the streams to create")
	consumers  = flag.Int("consumers", 1, "consumers, each with its own connection")
	maxRecords = flag.Int("max-records", 500, "records that a consumer asks for at a time")
	recordSize = flag.Int("record-size", 100, "bytes in a record, at least 8")
	spread     = flag.Duration("spread", time.Hour, "the time over which delayed records are due")
)

type (
	answer   map[string]float64
	commands map[string]func(argument int) answer
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// A record's value starts with its number.
func valueOf(number int) []byte {
	value := make([]byte, *recordSize)
	binary.BigEndian.PutUint64(value, uint64(number))
	return value
}

func numberOf(value []byte) int { return int(binary.BigEndian.Uint64(value)) }

func main() {
	log.SetFlags(0)
	log.SetPrefix("queues: ")
	flag.Parse()
	start := map[string]func() commands{
		"share":  func() commands { return backlogCommands(newShareGroup()) },
		"nats":   func() commands { return backlogCommands(newWorkQueue()) },
		"delays": delayCommands,
	}[flag.Arg(0)]
	if start == nil || min(*port, *partitions, *consumers, *maxRecords, *recordSize-7) < 1 {
		log.Fatal("give -port, only positive counts and sizes, and then share, nats or delays")
	}
	known := start()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var verb string
		var argument int
		if _, err := fmt.Sscan(lines.Text(), &verb, &argument); err != nil || known[verb] == nil {
			log.Fatalf("%q is not a command and a number", lines.Text())
		}
		check(json.NewEncoder(os.Stdout).Encode(known[verb](argument)))
	}
}
