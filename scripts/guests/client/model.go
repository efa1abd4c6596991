package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	plain        = "plain"
	compacted    = "compacted"
	transactions = "transactions"
	group        = "readers"
	aborted      = "aborted"
	partitions   = 2
	keys         = 32
)

var firstTopics = []string{plain, compacted, transactions}

// A stream is a partition in which each record follows from its offset.
type stream struct {
	topic     string
	partition int32
	// The largest value, the most records in a batch, and the pause between batches.
	size, batch int
	pause       time.Duration
}

// The first stream has batches that bypass the journal, and is trimmed as it grows.
var streams = [...]stream{
	{plain, 0, 200 << 10, 4, 100 * time.Millisecond},
	{plain, 1, 1 << 10, 3, 10 * time.Millisecond},
	{compacted, 0, 16 << 10, 8, 30 * time.Millisecond},
}

var noise = func() []byte {
	bytes := make([]byte, 256<<10)
	must(rand.NewChaCha8([32]byte{}).Read(bytes))
	return bytes
}()

func (it stream) record(offset int64) *kgo.Record {
	random := rand.New(rand.NewPCG(uint64(offset), uint64(it.size)))
	size := random.IntN(it.size)
	value := binary.BigEndian.AppendUint64(nil, uint64(offset))
	value = append(value, noise[random.IntN(len(noise)-size):][:size]...)
	key := []byte(strconv.FormatInt(offset%keys, 10))
	return &kgo.Record{Topic: it.topic, Partition: it.partition, Key: key, Value: value}
}

func topicName(number int64) string {
	if number < int64(len(firstTopics)) {
		return firstTopics[number]
	}
	return fmt.Sprintf("topic-%d", number)
}

// topicSettings makes segments roll, and compaction run, within seconds.
func topicSettings(name string) map[string]*string {
	settings := map[string]*string{"segment.bytes": new("1048576")}
	if name == compacted {
		settings["cleanup.policy"], settings["min.cleanable.dirty.ratio"] = new("compact"), new("0.1")
	}
	return settings
}
