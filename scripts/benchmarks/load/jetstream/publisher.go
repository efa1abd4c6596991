package main

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A publisher has one record or one batch in flight. Several on one connection pipeline theirs.
type publisher struct {
	link    *nats.Conn
	id      int
	sent    int
	payload []byte
}

func newPublisher(link *nats.Conn, id int) *publisher {
	payload := make([]byte, *recordSize)
	rand.Read(payload)
	return &publisher{link: link, id: id, payload: payload}
}

// publish sends to the next stream, and returns the number of records that it acknowledged.
//
// A server that syncs always does so for each record, but only once for an atomic batch.
func (it *publisher) publish() (uint64, error) {
	message := &nats.Msg{Subject: streamName((it.id + it.sent) % *streams), Data: it.payload}
	it.sent++
	if *batchRecords > 1 {
		sequence := []string{"1"}
		message.Header = nats.Header{
			"Nats-Batch-Id":       {fmt.Sprintf("%d-%d", it.id, it.sent)},
			"Nats-Batch-Sequence": sequence,
		}
		for next := 2; next <= *batchRecords; next++ {
			if err := it.link.PublishMsg(message); err != nil {
				return 0, err
			}
			sequence[0] = strconv.Itoa(next)
		}
		message.Header.Set("Nats-Batch-Commit", "1")
	}
	reply, err := it.link.RequestMsg(message, timeout)
	if err != nil {
		return 0, err
	}
	var answer struct {
		Error    *jetstream.APIError `json:"error"`
		Sequence uint64              `json:"seq"`
	}
	if json.Unmarshal(reply.Data, &answer) != nil || answer.Error != nil || answer.Sequence == 0 {
		return 0, fmt.Errorf("%s refused a publish: %s", message.Subject, reply.Data)
	}
	return uint64(*batchRecords), nil
}
