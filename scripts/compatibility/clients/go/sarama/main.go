// Runs Sarama for scripts/compat.
package main

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/IBM/sarama"

	"corelog/compat/driver"
)

func main() {
	driver.Serve("github.com/IBM/sarama", run)
}

func run(ctx context.Context, bootstrap string, r driver.Request) (any, error) {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	if r.Protocol == "cooperative" {
		config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategyCooperativeSticky()}
	}
	if r.Codec != "" {
		if err := config.Producer.Compression.UnmarshalText([]byte(r.Codec)); err != nil {
			return nil, err
		}
	}
	client, err := sarama.NewClient([]string{bootstrap}, config)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	switch r.Operation {
	case "produce":
		return nil, produce(client, r)
	case "consume":
		return consume(ctx, client, r)
	case "consume_in_group":
		return consumeInGroup(ctx, client, r)
	case "offset_range":
		start, startErr := client.GetOffset(r.Topic, r.Partition, sarama.OffsetOldest)
		end, endErr := client.GetOffset(r.Topic, r.Partition, sarama.OffsetNewest)
		return []int64{start, end}, errors.Join(startErr, endErr)
	case "offset_for_time":
		offset, err := client.GetOffset(r.Topic, r.Partition, r.Timestamp)
		return driver.Found(offset), err
	}
	admin, err := sarama.NewClusterAdminFromClient(client)
	if err != nil {
		return nil, err
	}
	return administer(admin, r)
}

func encoder(text *string) sarama.Encoder {
	if text == nil {
		return nil
	}
	return sarama.StringEncoder(*text)
}

func produce(client sarama.Client, r driver.Request) error {
	producer, err := sarama.NewSyncProducerFromClient(client)
	if err != nil {
		return err
	}
	defer producer.Close()
	var messages []*sarama.ProducerMessage
	for _, it := range r.Records {
		message := &sarama.ProducerMessage{Topic: r.Topic, Key: encoder(it.Key), Value: encoder(it.Value)}
		for _, header := range r.Headers {
			message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(header[0]), Value: []byte(header[1])})
		}
		messages = append(messages, message)
	}
	return producer.SendMessages(messages)
}

func consume(ctx context.Context, client sarama.Client, r driver.Request) (any, error) {
	consumer, err := sarama.NewConsumerFromClient(client)
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	partition, err := consumer.ConsumePartition(r.Topic, r.Partition, r.Offset)
	if err != nil {
		return nil, err
	}
	defer partition.Close()
	var found []any
	for len(found) < r.Count {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case it := <-partition.Messages():
			var headers [][2]string
			for _, header := range it.Headers {
				headers = append(headers, [2]string{string(header.Key), string(header.Value)})
			}
			found = append(found, driver.Consumed(it.Offset, it.Timestamp, it.Key, it.Value, headers))
		}
	}
	return found, nil
}

// collector calls done once it has count values.
type collector struct {
	lock   sync.Mutex
	values []string
	count  int
	done   context.CancelFunc
}

func (*collector) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*collector) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (c *collector) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		c.lock.Lock()
		if c.values = append(c.values, string(message.Value)); len(c.values) == c.count {
			c.done()
		}
		c.lock.Unlock()
	}
	return nil
}

// The end of a session commits.
func consumeInGroup(ctx context.Context, client sarama.Client, r driver.Request) (any, error) {
	group, err := sarama.NewConsumerGroupFromClient(r.Group, client)
	if err != nil {
		return nil, err
	}
	defer group.Close()
	ctx, done := context.WithCancel(ctx)
	defer done()
	handler := &collector{values: []string{}, count: r.Count, done: done}
	for err == nil && ctx.Err() == nil {
		err = group.Consume(ctx, []string{r.Topic}, handler)
	}
	return handler.values, err
}

func administer(admin sarama.ClusterAdmin, r driver.Request) (any, error) {
	switch r.Operation {
	case "create_topic":
		detail := &sarama.TopicDetail{NumPartitions: r.Partitions, ReplicationFactor: 1}
		return nil, admin.CreateTopic(r.Topic, detail, false)
	case "partition_counts":
		topics, err := admin.ListTopics()
		counts := map[string]int32{}
		for name, it := range topics {
			counts[name] = it.NumPartitions
		}
		return counts, err
	case "add_partitions":
		return nil, admin.CreatePartitions(r.Topic, r.Total, nil, false)
	case "set_setting":
		change := map[string]sarama.IncrementalAlterConfigsEntry{r.Key: {Value: &r.Value}}
		return nil, admin.IncrementalAlterConfig(sarama.TopicResource, r.Topic, change, false)
	case "settings":
		entries, err := admin.DescribeConfig(sarama.ConfigResource{Type: sarama.TopicResource, Name: r.Topic})
		settings := map[string]string{}
		for _, it := range entries {
			settings[it.Name] = it.Value
		}
		return settings, err
	case "delete_records":
		return nil, admin.DeleteRecords(r.Topic, map[int32]int64{r.Partition: r.Offset})
	case "delete_topic":
		return nil, admin.DeleteTopic(r.Topic)
	case "groups":
		groups, err := admin.ListConsumerGroups()
		names := []string{}
		for name := range groups {
			names = append(names, name)
		}
		return names, err
	case "group_state":
		groups, err := admin.DescribeConsumerGroups([]string{r.Group})
		if err != nil {
			return nil, err
		}
		return groups[0].State, nil
	case "committed":
		offsets, err := admin.ListConsumerGroupOffsets(r.Group, map[string][]int32{r.Topic: {r.Partition}})
		if err != nil {
			return nil, err
		}
		return offsets.GetBlock(r.Topic, r.Partition).Offset, nil
	case "delete_group":
		return nil, admin.DeleteConsumerGroup(r.Group)
	}
	return nil, fmt.Errorf("unknown operation %q", r.Operation)
}
