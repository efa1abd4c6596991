package main

import "math/rand/v2"

// So that the product of two key numbers fits in 64 bits.
const mostKeys = 1 << 32

// keyOrder gives the number of each next key, and false when there are no more.
type keyOrder func() (uint64, bool)

func randomKeys(keys uint64) keyOrder {
	return func() (uint64, bool) { return rand.Uint64N(keys), true }
}

// everyKey is scattered, so that the range of keys in a file does not tell which file has a key.
// The given percentage of its numbers are extra, and repeat an earlier one.
func everyKey(keys, repeats uint64) keyOrder {
	step := keys * 618 / 1000
	for gcd(step, keys) != 1 {
		step++
	}
	used := uint64(0)
	return func() (uint64, bool) {
		if used == keys {
			return 0, false
		}
		if used > 0 && rand.Uint64N(100) < repeats {
			return rand.Uint64N(used) * step % keys, true
		}
		used++
		return (used - 1) * step % keys, true
	}
}

func gcd(a, b uint64) uint64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

const valueCount = 1 << 16

// values is random text. A key's value is a slice of it, and is the same in every run.
type values []byte

func newValues(longest int) values {
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	random := rand.New(rand.NewPCG(1, 1))
	text := make(values, valueCount+longest)
	for at := range text {
		text[at] = letters[random.IntN(len(letters))]
	}
	return text
}

// fill writes the value of a key.
func (v values) fill(into []byte, key uint64) {
	copy(into, v[(key*0x9e3779b97f4a7c15>>32)%valueCount:])
}
