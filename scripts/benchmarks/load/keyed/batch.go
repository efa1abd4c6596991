package main

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"time"
)

// Positions in the header of a Kafka record batch.
const (
	lengthAt         = 8
	epochAt          = 12
	magicAt          = 16
	checksumAt       = 17
	attributesAt     = 21
	lastDeltaAt      = 23
	firstTimestampAt = 27
	lastTimestampAt  = 35
	producerAt       = 43
	countAt          = 57
	headerSize       = 61
)

var (
	big        = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// A batchBuilder encodes uncompressed batches without a producer id, in one reused buffer.
type batchBuilder struct {
	bytes, record []byte
	count         int64
}

func (it *batchBuilder) reset() {
	it.bytes, it.count = append(it.bytes[:0], make([]byte, headerSize)...), 0
}

func (it *batchBuilder) add(key, value []byte) {
	record := binary.AppendVarint(append(it.record[:0], 0, 0), it.count)
	record = append(binary.AppendVarint(record, int64(len(key))), key...)
	record = append(binary.AppendVarint(record, int64(len(value))), value...)
	it.record = append(record, 0)
	it.bytes = append(binary.AppendVarint(it.bytes, int64(len(it.record))), it.record...)
	it.count++
}

func (it *batchBuilder) finish() []byte {
	batch, now := it.bytes, uint64(time.Now().UnixMilli())
	big.PutUint32(batch[lengthAt:], uint32(len(batch)-epochAt))
	big.PutUint32(batch[epochAt:], none)
	batch[magicAt] = 2
	big.PutUint32(batch[lastDeltaAt:], uint32(it.count-1))
	big.PutUint64(batch[firstTimestampAt:], now)
	big.PutUint64(batch[lastTimestampAt:], now)
	for at := producerAt; at < countAt; at++ {
		batch[at] = 0xff
	}
	big.PutUint32(batch[countAt:], uint32(it.count))
	big.PutUint32(batch[checksumAt:], crc32.Checksum(batch[attributesAt:], castagnoli))
	return batch
}

// readBatches visits the records of each whole batch, and returns the offset after the last one.
func readBatches(data []byte, visit func(offset uint64, key, value []byte) error) (uint64, error) {
	next := uint64(0)
	for len(data) >= headerSize {
		size := epochAt + int(big.Uint32(data[lengthAt:]))
		if size > len(data) {
			break
		}
		batch, base := data[:size], big.Uint64(data)
		if big.Uint32(batch[checksumAt:]) != crc32.Checksum(batch[attributesAt:], castagnoli) {
			return 0, fmt.Errorf("the batch at offset %d has a wrong checksum", base)
		}
		records := fields(batch[headerSize:])
		for range big.Uint32(batch[countAt:]) {
			record := records.sized()[1:]
			record.varint() // The timestamp.
			offset := base + uint64(record.varint())
			key := record.sized()
			if err := visit(offset, key, record.sized()); err != nil {
				return 0, err
			}
		}
		next, data = base+uint64(big.Uint32(batch[lastDeltaAt:]))+1, data[size:]
	}
	return next, nil
}

type fields []byte

func (it *fields) varint() int64 {
	number, size := binary.Varint(*it)
	*it = (*it)[size:]
	return number
}

func (it *fields) sized() fields {
	size := max(0, it.varint())
	taken := (*it)[:size]
	*it = (*it)[size:]
	return taken
}
