// Runs franz-go for scripts/compat.
package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"corelog/compat/driver"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func main() {
	driver.Serve("github.com/twmb/franz-go", run)
}

func run(ctx context.Context, bootstrap string, r driver.Request) (any, error) {
	if r.Operation == "connect_with" {
		return nil, connectWith(r.Settings)
	}
	client, err := kgo.NewClient(slices.Concat(options(r), []kgo.Opt{kgo.SeedBrokers(bootstrap)}, connection)...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	switch r.Operation {
	case "produce":
		return nil, produce(ctx, client, r)
	case "consume", "consume_in_group":
		return consume(ctx, client, r)
	default:
		return administer(ctx, kadm.NewClient(client), r)
	}
}

func options(r driver.Request) []kgo.Opt {
	switch r.Operation {
	case "produce":
		return []kgo.Opt{kgo.AllowAutoTopicCreation(), kgo.ProducerBatchCompression(codecs[r.Codec])}
	case "consume":
		start := map[int32]kgo.Offset{r.Partition: kgo.NewOffset().At(r.Offset)}
		reader := []kgo.Opt{kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{r.Topic: start})}
		if r.Committed {
			return append(reader, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		}
		return reader
	case "consume_in_group":
		member := []kgo.Opt{kgo.ConsumeTopics(r.Topic), kgo.ConsumerGroup(r.Group)}
		switch r.Protocol {
		case "eager":
			return append(member, kgo.Balancers(kgo.RangeBalancer()))
		case "consumer":
			return append(member, kgo.ServerSideBalancer())
		}
		return member
	}
	return nil
}

func produce(ctx context.Context, client *kgo.Client, r driver.Request) error {
	var records []*kgo.Record
	for _, it := range r.Records {
		record := &kgo.Record{Topic: r.Topic, Key: driver.Bytes(it.Key), Value: driver.Bytes(it.Value)}
		for _, header := range r.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: header[0], Value: []byte(header[1])})
		}
		records = append(records, record)
	}
	return client.ProduceSync(ctx, records...).FirstErr()
}

func consume(ctx context.Context, client *kgo.Client, r driver.Request) (any, error) {
	var found []any
	for len(found) < r.Count {
		fetches := client.PollRecords(ctx, r.Count-len(found))
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for _, it := range fetches.Records() {
			if r.Group != "" {
				found = append(found, string(it.Value))
				continue
			}
			var headers [][2]string
			for _, header := range it.Headers {
				headers = append(headers, [2]string{header.Key, string(header.Value)})
			}
			found = append(found, driver.Consumed(it.Offset, it.Timestamp, it.Key, it.Value, headers))
		}
	}
	if r.Group != "" {
		return found, client.CommitUncommittedOffsets(ctx)
	}
	return found, nil
}

func administer(ctx context.Context, admin *kadm.Client, r driver.Request) (any, error) {
	switch r.Operation {
	case "create_topic":
		_, err := admin.CreateTopic(ctx, r.Partitions, -1, nil, r.Topic)
		return nil, err
	case "offset_range":
		starts, startErr := admin.ListStartOffsets(ctx, r.Topic)
		ends, endErr := admin.ListEndOffsets(ctx, r.Topic)
		both := []int64{starts[r.Topic][r.Partition].Offset, ends[r.Topic][r.Partition].Offset}
		return both, errors.Join(startErr, endErr, starts.Error(), ends.Error())
	case "offset_for_time":
		all, err := admin.ListOffsetsAfterMilli(ctx, r.Timestamp, r.Topic)
		err = errors.Join(err, all.Error())
		// kadm gives the end, with no time, in place of "none".
		if found := all[r.Topic][r.Partition]; found.Timestamp >= 0 {
			return found.Offset, err
		}
		return nil, err
	case "partition_counts":
		topics, err := admin.ListTopics(ctx)
		counts := map[string]int{}
		for name, it := range topics {
			counts[name] = len(it.Partitions)
		}
		return counts, err
	case "add_partitions":
		done, err := admin.UpdatePartitions(ctx, int(r.Total), r.Topic)
		return nil, errors.Join(err, done.Error())
	case "set_setting":
		done, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: r.Key, Value: &r.Value}}, r.Topic)
		if err != nil {
			return nil, err
		}
		return nil, done[0].Err
	case "settings":
		found, err := admin.DescribeTopicConfigs(ctx, r.Topic)
		if err != nil {
			return nil, err
		}
		settings := map[string]string{}
		for _, it := range found[0].Configs {
			settings[it.Key] = it.MaybeValue()
		}
		return settings, found[0].Err
	case "delete_records":
		var before kadm.Offsets
		before.AddOffset(r.Topic, r.Partition, r.Offset, -1)
		done, err := admin.DeleteRecords(ctx, before)
		return nil, errors.Join(err, done.Error())
	case "delete_topic":
		_, err := admin.DeleteTopic(ctx, r.Topic)
		return nil, err
	case "groups":
		groups, err := admin.ListGroups(ctx)
		return append([]string{}, groups.Groups()...), err
	case "group_state":
		groups, err := admin.DescribeGroups(ctx, r.Group)
		return groups[r.Group].State, errors.Join(err, groups.Error())
	case "committed":
		offsets, err := admin.FetchOffsets(ctx, r.Group)
		return offsets[r.Topic][r.Partition].At, errors.Join(err, offsets.Error())
	case "delete_group":
		_, err := admin.DeleteGroup(ctx, r.Group)
		return nil, err
	}
	return nil, fmt.Errorf("unknown operation %q", r.Operation)
}
