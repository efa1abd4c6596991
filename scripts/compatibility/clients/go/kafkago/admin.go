package main

import (
	"context"
	"fmt"

	"github.com/segmentio/kafka-go"

	"corelog/compat/driver"
)

// answer looks into a response only if there is one.
func answer[T any](response *T, err error) func(func(*T) (any, error)) (any, error) {
	return func(look func(*T) (any, error)) (any, error) {
		if err != nil {
			return nil, err
		}
		return look(response)
	}
}

func administer(ctx context.Context, client *kafka.Client, r driver.Request) (any, error) {
	switch r.Operation {
	case "create_topic":
		topics := []kafka.TopicConfig{{Topic: r.Topic, NumPartitions: int(r.Partitions), ReplicationFactor: 1}}
		return answer(client.CreateTopics(ctx, &kafka.CreateTopicsRequest{Topics: topics}))(
			func(it *kafka.CreateTopicsResponse) (any, error) { return nil, it.Errors[r.Topic] })
	case "partition_counts":
		return answer(client.Metadata(ctx, &kafka.MetadataRequest{}))(func(it *kafka.MetadataResponse) (any, error) {
			counts := map[string]int{}
			for _, topic := range it.Topics {
				counts[topic.Name] = len(topic.Partitions)
			}
			return counts, nil
		})
	case "add_partitions":
		topics := []kafka.TopicPartitionsConfig{{Name: r.Topic, Count: r.Total}}
		return answer(client.CreatePartitions(ctx, &kafka.CreatePartitionsRequest{Topics: topics}))(
			func(it *kafka.CreatePartitionsResponse) (any, error) { return nil, it.Errors[r.Topic] })
	case "set_setting":
		resources := []kafka.IncrementalAlterConfigsRequestResource{{
			ResourceType: kafka.ResourceTypeTopic, ResourceName: r.Topic,
			Configs: []kafka.IncrementalAlterConfigsRequestConfig{{Name: r.Key, Value: r.Value}},
		}}
		return answer(client.IncrementalAlterConfigs(ctx, &kafka.IncrementalAlterConfigsRequest{Resources: resources}))(
			func(it *kafka.IncrementalAlterConfigsResponse) (any, error) { return nil, it.Resources[0].Error })
	case "settings":
		resources := []kafka.DescribeConfigRequestResource{{ResourceType: kafka.ResourceTypeTopic, ResourceName: r.Topic}}
		return answer(client.DescribeConfigs(ctx, &kafka.DescribeConfigsRequest{Resources: resources}))(
			func(it *kafka.DescribeConfigsResponse) (any, error) {
				settings := map[string]string{}
				for _, entry := range it.Resources[0].ConfigEntries {
					settings[entry.ConfigName] = entry.ConfigValue
				}
				return settings, it.Resources[0].Error
			})
	case "delete_topic":
		return answer(client.DeleteTopics(ctx, &kafka.DeleteTopicsRequest{Topics: []string{r.Topic}}))(
			func(it *kafka.DeleteTopicsResponse) (any, error) { return nil, it.Errors[r.Topic] })
	case "groups":
		return answer(client.ListGroups(ctx, &kafka.ListGroupsRequest{}))(func(it *kafka.ListGroupsResponse) (any, error) {
			names := []string{}
			for _, group := range it.Groups {
				names = append(names, group.GroupID)
			}
			return names, it.Error
		})
	case "group_state":
		return answer(client.DescribeGroups(ctx, &kafka.DescribeGroupsRequest{GroupIDs: []string{r.Group}}))(
			func(it *kafka.DescribeGroupsResponse) (any, error) {
				return it.Groups[0].GroupState, it.Groups[0].Error
			})
	case "committed":
		topics := map[string][]int{r.Topic: {int(r.Partition)}}
		return answer(client.OffsetFetch(ctx, &kafka.OffsetFetchRequest{GroupID: r.Group, Topics: topics}))(
			func(it *kafka.OffsetFetchResponse) (any, error) {
				return it.Topics[r.Topic][0].CommittedOffset, it.Error
			})
	case "delete_group":
		return answer(client.DeleteGroups(ctx, &kafka.DeleteGroupsRequest{GroupIDs: []string{r.Group}}))(
			func(it *kafka.DeleteGroupsResponse) (any, error) { return nil, it.Errors[r.Group] })
	}
	return nil, fmt.Errorf("unknown operation %q", r.Operation)
}
