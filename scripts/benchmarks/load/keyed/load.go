package main

import (
	"math/bits"
	"math/rand/v2"
)

const (
	keySize   = 16
	valueSize = 100
	noiseSize = 1 << 16
)

// A load says which record belongs at each offset. The order is shuffled, so that compaction must
// rewrite every segment, and cannot simply drop the first half of the log.
type load struct {
	keys       uint64
	noise      [noiseSize + valueSize]byte
	key, value []byte
}

func newLoad(keys uint64) *load {
	it := &load{keys: keys, key: make([]byte, keySize), value: make([]byte, valueSize)}
	rand.NewChaCha8([32]byte{}).Read(it.noise[:])
	return it
}

func (it *load) records() uint64 { return 2 * it.keys }

// keyAt halves a permutation of the offsets. Each step permutes the numbers below a power of two,
// and repeating the steps until the result is in range permutes the smaller range too.
func (it *load) keyAt(offset uint64) uint64 {
	width := bits.Len64(it.records())
	for {
		for range 3 {
			offset = (offset*0x9e3779b97f4a7c15 + 1) & (1<<width - 1)
			offset ^= offset >> (width / 2)
		}
		if offset < it.records() {
			return offset / 2
		}
	}
}

// record returns slices that the next call overwrites.
func (it *load) record(number uint64, isLater bool) (key, value []byte) {
	for at := range keySize {
		it.key[keySize-1-at] = "0123456789abcdef"[number>>(4*at)&15]
	}
	copy(it.value, it.noise[number%noiseSize:])
	it.value[0] = '1'
	if isLater {
		it.value[0] = '2'
	}
	return it.key, it.value
}

type keySet []uint64

func newKeySet(keys uint64) keySet { return make(keySet, keys/64+1) }

// add reports whether the key was there already.
func (it keySet) add(key uint64) bool {
	word, bit := &it[key/64], uint64(1)<<(key%64)
	wasThere := *word&bit != 0
	*word |= bit
	return wasThere
}
