package main

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"net"
	"slices"
	"time"
)

// Positions in the header of a Kafka record batch.
const (
	lengthAt     = 8
	epochAt      = 12
	magicAt      = 16
	checksumAt   = 17
	attributesAt = 21
	lastDeltaAt  = 23
	headerSize   = 61
)

const (
	fetchKey, fetchVersion = 1, 4
	// The defaults of Kafka's Java consumer.
	maxWaitMs, maxBytes, partitionBytes = 500, 50 << 20, 1 << 20
	timeout                             = 2 * time.Minute
	// -1, as four bytes.
	none = 0xffffffff
)

var (
	big        = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// A consumer has one Fetch in flight, for all of its partitions that it has not read to the end.
type consumer struct {
	link    net.Conn
	topic   string
	offsets map[uint32]uint64
	// As in Kafka's consumer, a partition that has had records goes to the back.
	order    []uint32
	response []byte
}

// drain reads a topic once, and checks each batch's offset and checksum.
func drain(port int, topic string, partitions, consumers int) {
	timeReaders(consumers, func(index int) (bytes int64) {
		link, err := net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", port))
		must(err)
		must(link.SetDeadline(time.Now().Add(timeout)))
		it := consumer{link: link, topic: topic, offsets: map[uint32]uint64{}}
		for partition := index; partition < partitions; partition += consumers {
			it.order = append(it.order, uint32(partition))
		}
		for len(it.order) > 0 {
			it.send()
			bytes += it.receive()
		}
		return bytes
	})
}

func appendNumbers(encoded []byte, values ...uint32) []byte {
	for _, value := range values {
		encoded = big.AppendUint32(encoded, value)
	}
	return encoded
}

func (it *consumer) send() {
	// The size comes later. The correlation id is 0, and the client id is empty.
	request := append(appendNumbers(nil, 0, fetchKey<<16|fetchVersion, 0), 0, 0)
	request = append(appendNumbers(request, none, maxWaitMs, 1, maxBytes), 0)
	request = append(big.AppendUint16(appendNumbers(request, 1), uint16(len(it.topic))), it.topic...)
	request = appendNumbers(request, uint32(len(it.order)))
	for _, partition := range it.order {
		request = big.AppendUint64(appendNumbers(request, partition), it.offsets[partition])
		request = appendNumbers(request, partitionBytes)
	}
	big.PutUint32(request, uint32(len(request)-4))
	_, err := it.link.Write(request)
	must(err)
}

func (it *consumer) receive() (bytes int64) {
	var size uint32
	must(binary.Read(it.link, big, &size))
	it.response = slices.Grow(it.response[:0], int(size))[:size]
	_, err := io.ReadFull(it.link, it.response)
	must(err)
	// The correlation id, the throttle time, one topic, and the number of its partitions.
	for rest := it.response[18+len(it.topic):]; len(rest) > 0; {
		partition, code, end := big.Uint32(rest), int16(big.Uint16(rest[4:])), big.Uint64(rest[6:])
		if code != 0 {
			log.Fatalf("the broker answered with Kafka error code %d; see its log", code)
		}
		// The stable offset and an empty list of aborted transactions come between.
		length := max(0, int32(big.Uint32(rest[26:])))
		bytes += it.check(partition, rest[30:30+length])
		rest = rest[30+length:]
		if isDone := it.offsets[partition] >= end; isDone || length > 0 {
			it.order = slices.DeleteFunc(it.order, func(each uint32) bool { return each == partition })
			if !isDone {
				it.order = append(it.order, partition)
			}
		}
	}
	return bytes
}

// check moves past the whole batches, and returns their size.
func (it *consumer) check(partition uint32, data []byte) (bytes int64) {
	for len(data) >= headerSize {
		size, offset := epochAt+int(big.Uint32(data[lengthAt:])), it.offsets[partition]
		if size > len(data) {
			break
		}
		checksum := crc32.Checksum(data[attributesAt:size], castagnoli)
		if big.Uint64(data) != offset || big.Uint32(data[checksumAt:]) != checksum {
			log.Fatalf("partition %d has a wrong batch at offset %d", partition, offset)
		}
		it.offsets[partition] += uint64(big.Uint32(data[lastDeltaAt:])) + 1
		bytes, data = bytes+int64(size), data[size:]
	}
	return bytes
}
