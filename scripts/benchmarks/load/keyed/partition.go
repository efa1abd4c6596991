package main

import (
	"fmt"
	"io"
	"net"
	"slices"
	"time"
)

const (
	produceKey, produceVersion = 0, 3
	fetchKey, fetchVersion     = 1, 4
	fetchBytes                 = 8 << 20
	timeout                    = 2 * time.Minute
	// -1, as four bytes.
	none = 0xffffffff
)

// A partition is a connection that produces to, and fetches from, partition 0 of one topic.
type partition struct {
	link net.Conn
	// A list of the one topic, up to and including its partition's index. Requests and responses
	// both have it.
	name     []byte
	response []byte
}

func connect(port int, topic string) (*partition, error) {
	link, err := net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	name := append(big.AppendUint16(numbers(1), uint16(len(topic))), topic...)
	return &partition{link: link, name: append(name, numbers(1, 0)...)}, err
}

func numbers(values ...uint32) (encoded []byte) {
	for _, value := range values {
		encoded = big.AppendUint32(encoded, value)
	}
	return encoded
}

func (it *partition) send(key, version uint32, body, records []byte) error {
	// The correlation id is 0, and the client id is empty.
	header := append(numbers(key<<16|version, 0), 0, 0)
	size := numbers(uint32(len(header) + len(body) + len(records)))
	if err := it.link.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	_, err := (&net.Buffers{size, header, body, records}).WriteTo(it.link)
	return err
}

// receive returns what follows the partition's error code. The topic comes after `before` bytes.
func (it *partition) receive(before int) ([]byte, error) {
	var prefix [4]byte
	if _, err := io.ReadFull(it.link, prefix[:]); err != nil {
		return nil, err
	}
	size := int(big.Uint32(prefix[:]))
	it.response = slices.Grow(it.response[:0], size)[:size]
	if _, err := io.ReadFull(it.link, it.response); err != nil {
		return nil, err
	}
	rest := it.response[before+len(it.name):]
	if code := int16(big.Uint16(rest)); code != 0 {
		return nil, fmt.Errorf("the broker answered with Kafka error code %d; see its log", code)
	}
	return rest[2:], nil
}

func (it *partition) sendProduce(batch []byte) error {
	// No transactional id, and acks=all, are two bytes of -1 each.
	options := numbers(none, uint32(timeout.Milliseconds()))
	body := slices.Concat(options, it.name, numbers(uint32(len(batch))))
	return it.send(produceKey, produceVersion, body, batch)
}

func (it *partition) awaitProduce() error {
	_, err := it.receive(4)
	return err
}

// fetch returns batches that the next call overwrites.
func (it *partition) fetch(offset uint64) ([]byte, error) {
	// No replica id, a wait of up to 5 s for one byte, and read_uncommitted.
	options := append(numbers(none, 5000, 1, fetchBytes), 0)
	body := slices.Concat(options, it.name, big.AppendUint64(nil, offset), numbers(fetchBytes))
	if err := it.send(fetchKey, fetchVersion, body, nil); err != nil {
		return nil, err
	}
	rest, err := it.receive(8)
	if err != nil {
		return nil, err
	}
	// Two offsets, no aborted transactions, and the size of the batches.
	return rest[24:], nil
}
