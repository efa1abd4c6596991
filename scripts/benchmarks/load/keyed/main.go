// Command keyed writes each of many keys twice to a new partition on loopback, or checks that
// compaction has left exactly the later record of each.
//
//	keyed -port 9092 -topic compaction -keys 4000000 write
//	keyed -port 9092 -topic compaction -keys 4000000 check
package main

import (
	"bytes"
	"flag"
	"fmt"
	"log"
)

const (
	recordsPerBatch = 4000
	inFlight        = 4
)

func write(broker *partition, load *load) error {
	written := newKeySet(load.keys)
	var batch batchBuilder
	unanswered := 0
	for offset := uint64(0); offset < load.records(); {
		batch.reset()
		for ; batch.count < recordsPerBatch && offset < load.records(); offset++ {
			key := load.keyAt(offset)
			batch.add(load.record(key, written.add(key)))
		}
		if err := broker.sendProduce(batch.finish()); err != nil {
			return err
		}
		unanswered++
		for ; unanswered == inFlight || unanswered > 0 && offset == load.records(); unanswered-- {
			if err := broker.awaitProduce(); err != nil {
				return err
			}
		}
	}
	return nil
}

func check(broker *partition, load *load) error {
	found := newKeySet(load.keys)
	count := uint64(0)
	visit := func(offset uint64, key, value []byte) error {
		if offset >= load.records() {
			return nil
		}
		number := load.keyAt(offset)
		wantedKey, wantedValue := load.record(number, true)
		if !bytes.Equal(key, wantedKey) || !bytes.Equal(value, wantedValue) || found.add(number) {
			return fmt.Errorf("offset %d does not hold the later record of key %s", offset, wantedKey)
		}
		count++
		return nil
	}
	for offset := uint64(0); offset < load.records(); {
		batches, err := broker.fetch(offset)
		if err != nil {
			return err
		}
		next, err := readBatches(batches, visit)
		if err != nil {
			return err
		}
		if next <= offset {
			return fmt.Errorf("a fetch at offset %d returned no batch", offset)
		}
		offset = next
	}
	if count != load.keys {
		return fmt.Errorf("%d of %d keys are left", count, load.keys)
	}
	return nil
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("keyed: ")
	port := flag.Int("port", 0, "the broker's port on loopback")
	topic := flag.String("topic", "", "the topic, whose partition 0 is used")
	keys := flag.Uint64("keys", 0, "the number of keys")
	flag.Parse()
	action := map[string]func(*partition, *load) error{"write": write, "check": check}[flag.Arg(0)]
	if action == nil || *port == 0 || *topic == "" || *keys == 0 {
		log.Fatal("give -port, -topic and -keys, and then write or check")
	}
	broker, err := connect(*port, *topic)
	if err == nil {
		err = action(broker, newLoad(*keys))
	}
	if err != nil {
		log.Fatal(err)
	}
}
