package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// The records of the first stream that trimming leaves.
const kept = 20

type writer struct {
	ctx    context.Context
	ledger *ledger
	admin  *kadm.Client
}

// write runs until the time is up. It does not wait for the requests that are then in flight.
func write(ctx context.Context, ledger *ledger) {
	it := writer{ctx, ledger, kadm.NewClient(connect())}
	go func() {
		for ledger.read().Topics < int64(len(firstTopics)) {
			if retry(ctx, it.createTopic) != nil {
				return
			}
		}
		for index := range streams {
			go it.produce(index)
		}
		go it.repeat(1500*time.Millisecond, it.createTopic)
		go it.repeat(700*time.Millisecond, it.trim)
		go it.repeat(100*time.Millisecond, it.commitOffset)
		go it.repeat(100*time.Millisecond, it.transact)
	}()
	<-ctx.Done()
}

// repeat goes on after an error, because only what succeeds is a promise.
func (it writer) repeat(interval time.Duration, step func() error) {
	for pause(it.ctx, interval) {
		_ = step()
	}
}

func (it writer) createTopic() error {
	name := topicName(it.ledger.read().Topics)
	_, err := it.admin.CreateTopic(it.ctx, partitions, -1, topicSettings(name), name)
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return err
	}
	it.ledger.note(func(state *Acknowledged) { state.Topics++ })
	return nil
}

func (it writer) produce(index int) {
	stream, client := streams[index], connect()
	next, err := listOffset(it.ctx, it.admin.ListEndOffsets, stream)
	for err == nil && pause(it.ctx, stream.pause) {
		var records []*kgo.Record
		for range 1 + rand.IntN(stream.batch) {
			records, next = append(records, stream.record(next)), next+1
		}
		// The client retries until the program ends.
		check(client.ProduceSync(context.Background(), records...).FirstErr())
		if offset := records[len(records)-1].Offset; offset != next-1 {
			log.Fatalf("%s: record %d was acknowledged at offset %d", stream.topic, next-1, offset)
		}
		it.ledger.note(func(state *Acknowledged) { state.Ends[index] = next })
	}
}

func (it writer) trim() error {
	start := max(it.ledger.read().Ends[0]-kept, 0)
	it.ledger.note(func(state *Acknowledged) { state.Trimming = start })
	responses, err := it.admin.DeleteRecords(it.ctx, offsetIn(streams[0], start))
	if err = cmp.Or(err, responses.Error()); err == nil && len(responses) > 0 {
		it.ledger.note(func(state *Acknowledged) { state.Trimmed = start })
	}
	return err
}

func (it writer) commitOffset() error {
	offset := it.ledger.read().Ends[1]
	err := it.admin.CommitAllOffsets(it.ctx, group, offsetIn(streams[1], offset))
	if err == nil {
		it.ledger.note(func(state *Acknowledged) { state.Offset = offset })
	}
	return err
}

func offsetIn(it stream, offset int64) (offsets kadm.Offsets) {
	offsets.AddOffset(it.topic, it.partition, offset, -1)
	return offsets
}

// transact writes each number to every partition, and aborts a third of its transactions.
func (it writer) transact() error {
	client := connect(kgo.TransactionalID(transactions))
	defer client.Close()
	for pause(it.ctx, 100*time.Millisecond) {
		value, commits := strconv.FormatInt(it.ledger.read().Transactions, 10), rand.IntN(3) > 0
		if !commits {
			value = aborted
		}
		var records []*kgo.Record
		for partition := range int32(partitions) {
			records = append(records, &kgo.Record{Topic: transactions, Partition: partition, Value: []byte(value)})
		}
		if err := client.BeginTransaction(); err != nil {
			return err
		}
		if err := client.ProduceSync(it.ctx, records...).FirstErr(); err != nil {
			return err
		}
		if err := client.EndTransaction(it.ctx, kgo.TransactionEndTry(commits)); err != nil {
			return err
		}
		if commits {
			it.ledger.note(func(state *Acknowledged) { state.Transactions++ })
		}
	}
	return nil
}
