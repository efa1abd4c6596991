package main

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// A share group's default for each partition. NATS's own is 1,000.
	inFlight = 2000
	// The most that NATS takes in an atomic batch, which it syncs once.
	atomicBatch = 1000
)

// A workQueue has a stream for each partition. Its consumers are spread over the streams as
// Kafka spreads a group's members, so with few consumers each pulls from several.
type workQueue struct {
	link    *nats.Conn
	pullers []puller
}

type puller struct {
	link          *nats.Conn
	consumer      jetstream.Consumer
	confirmations *nats.Subscription
	// The one that is open, if any.
	pull jetstream.MessageBatch
}

func streamName(index int) string { return fmt.Sprintf("%s-%d", *name, index%*partitions) }

func dial() *nats.Conn {
	return must(nats.Connect(fmt.Sprintf("nats://127.0.0.1:%d", *port), nats.NoReconnect()))
}

func newWorkQueue() *workQueue {
	it, background := &workQueue{link: dial()}, context.Background()
	admin := must(jetstream.New(it.link, jetstream.WithDefaultTimeout(timeout)))
	for index := range *partitions {
		stream := must(admin.CreateStream(background, jetstream.StreamConfig{
			Name:               streamName(index),
			Storage:            jetstream.FileStorage,
			Retention:          jetstream.WorkQueuePolicy,
			AllowAtomicPublish: true,
		}))
		must(stream.CreateConsumer(background, jetstream.ConsumerConfig{
			Durable:       *name,
			AckPolicy:     jetstream.AckExplicitPolicy,
			AckWait:       timeout,
			MaxAckPending: inFlight,
		}))
	}
	links := make([]*nats.Conn, *consumers)
	for index := range links {
		links[index] = dial()
	}
	for index := range max(*consumers, *partitions) {
		link := links[index%len(links)]
		consumer := must(must(jetstream.New(link)).Consumer(background, streamName(index), *name))
		confirmations := must(link.SubscribeSync(nats.NewInbox()))
		it.pullers = append(it.pullers, puller{link, consumer, confirmations, nil})
	}
	return it
}

func (it *workQueue) fill(first, end int) {
	var group sync.WaitGroup
	for stream := range *partitions {
		group.Go(func() {
			for number := first + stream; number < end; number += atomicBatch * *partitions {
				it.publish(streamName(stream), number, min(end, number+atomicBatch**partitions))
			}
		})
	}
	group.Wait()
}

// publish stores one stream's part of the records from first up to end, as an atomic batch.
func (it *workQueue) publish(stream string, first, end int) {
	message := nats.NewMsg(stream)
	message.Header.Set("Nats-Batch-Id", strconv.Itoa(first))
	for number, sequence := first, 1; ; number, sequence = number+*partitions, sequence+1 {
		message.Data = valueOf(number)
		message.Header.Set("Nats-Batch-Sequence", strconv.Itoa(sequence))
		if number+*partitions >= end {
			break
		}
		check(it.link.PublishMsg(message))
	}
	message.Header.Set("Nats-Batch-Commit", "1")
	// If the batch is refused, the drain misses its records.
	must(it.link.RequestMsg(message, timeout))
}

func (it *workQueue) workers() int { return len(it.pullers) }

// take asks for a confirmation as DoubleAck does, but does not wait for each before the next.
//
// A pull that is not full stays open until it expires. So take returns what has arrived, and goes on
// with the same pull the next time. Otherwise each drain would end with that wait.
func (it *workQueue) take(ctx context.Context, worker int, numbers []int) ([]int, error) {
	own, before := &it.pullers[worker], len(numbers)
	if own.pull == nil {
		own.pull = must(own.consumer.Fetch(*maxRecords, jetstream.FetchMaxWait(fetchWait)))
	}
	for own.pull != nil && (len(numbers) == before || len(own.pull.Messages()) > 0) {
		select {
		case <-ctx.Done():
			return numbers, nil
		case message, isOpen := <-own.pull.Messages():
			if !isOpen {
				check(own.pull.Error())
				own.pull = nil
				break
			}
			check(own.link.PublishRequest(message.Reply(), own.confirmations.Subject, []byte("+ACK")))
			numbers = append(numbers, numberOf(message.Data()))
		}
	}
	for range len(numbers) - before {
		if _, err := own.confirmations.NextMsg(timeout); err != nil {
			return nil, err
		}
	}
	return numbers, nil
}
