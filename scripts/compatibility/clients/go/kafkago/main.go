// Runs kafka-go for scripts/compat.
package main

import (
	"context"
	"errors"
	"time"

	"github.com/segmentio/kafka-go"

	"corelog/compat/driver"
)

// Closing a reader waits for the fetch in flight, which by default takes ten seconds.
const maxWait = 500 * time.Millisecond

func main() {
	driver.Serve("github.com/segmentio/kafka-go", run)
}

func run(ctx context.Context, bootstrap string, r driver.Request) (any, error) {
	// The shared transport would remember topics from earlier operations.
	transport := &kafka.Transport{}
	defer transport.CloseIdleConnections()
	client := &kafka.Client{Addr: kafka.TCP(bootstrap), Transport: transport}
	switch r.Operation {
	case "produce":
		return nil, produce(ctx, client, r)
	case "consume":
		return consume(ctx, bootstrap, r)
	case "consume_in_group":
		return consumeInGroup(ctx, bootstrap, r)
	case "offset_range", "offset_for_time":
		return findOffsets(ctx, bootstrap, r)
	}
	return administer(ctx, client, r)
}

func produce(ctx context.Context, client *kafka.Client, r driver.Request) error {
	writer := &kafka.Writer{
		Addr: client.Addr, Transport: client.Transport, Topic: r.Topic, Balancer: &kafka.Hash{},
		RequiredAcks: kafka.RequireAll, AllowAutoTopicCreation: true, BatchTimeout: 10 * time.Millisecond,
	}
	defer writer.Close()
	if err := writer.Compression.UnmarshalText([]byte(r.Codec)); err != nil {
		return err
	}
	var messages []kafka.Message
	for _, it := range r.Records {
		message := kafka.Message{Key: driver.Bytes(it.Key), Value: driver.Bytes(it.Value)}
		for _, header := range r.Headers {
			message.Headers = append(message.Headers, kafka.Header{Key: header[0], Value: []byte(header[1])})
		}
		messages = append(messages, message)
	}
	// As on Kafka, the request that creates a topic calls it unknown, and kafka-go gives up then.
	for {
		err := writer.WriteMessages(ctx, messages...)
		if !errors.Is(err, kafka.UnknownTopicOrPartition) || ctx.Err() != nil {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func consume(ctx context.Context, bootstrap string, r driver.Request) (any, error) {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: []string{bootstrap}, Topic: r.Topic, Partition: int(r.Partition), MaxWait: maxWait,
	})
	defer reader.Close()
	if err := reader.SetOffset(r.Offset); err != nil {
		return nil, err
	}
	var found []any
	for len(found) < r.Count {
		it, err := reader.ReadMessage(ctx)
		if err != nil {
			return nil, err
		}
		var headers [][2]string
		for _, header := range it.Headers {
			headers = append(headers, [2]string{header.Key, string(header.Value)})
		}
		found = append(found, driver.Consumed(it.Offset, it.Time, it.Key, it.Value, headers))
	}
	return found, nil
}

// Reading a message commits it.
func consumeInGroup(ctx context.Context, bootstrap string, r driver.Request) (any, error) {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: []string{bootstrap}, Topic: r.Topic, GroupID: r.Group, MaxWait: maxWait,
	})
	defer reader.Close()
	values := []string{}
	for len(values) < r.Count {
		it, err := reader.ReadMessage(ctx)
		if err != nil {
			return nil, err
		}
		values = append(values, string(it.Value))
	}
	return values, nil
}

func findOffsets(ctx context.Context, bootstrap string, r driver.Request) (any, error) {
	leader, err := kafka.DialLeader(ctx, "tcp", bootstrap, r.Topic, int(r.Partition))
	if err != nil {
		return nil, err
	}
	defer leader.Close()
	if r.Operation == "offset_for_time" {
		offset, err := leader.ReadOffset(time.UnixMilli(r.Timestamp))
		return driver.Found(offset), err
	}
	start, startErr := leader.ReadFirstOffset()
	end, endErr := leader.ReadLastOffset()
	return []int64{start, end}, errors.Join(startErr, endErr)
}
