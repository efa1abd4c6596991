package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
)

// All times are in milliseconds.
const (
	// Records are counted by slots of their due time, so that waiting for them costs little.
	slot = 100
	// Deliveries are on time when none is overdue, and 99% of one second's came within the bound.
	onTimeBound, onTimeSlots = 100, 10
	undelivered              = -1
)

// A schedule knows when each record is due, and what has become of it.
type schedule struct {
	start int64
	// By record, from the start.
	delays []int32

	lock sync.Mutex
	// By record. The lateness is that of the first delivery.
	late      []int32
	confirmed []bool
	slots     []struct{ due, delivered, late int }
}

func newSchedule(records int, start, spread int64) *schedule {
	it := &schedule{
		start:     start,
		delays:    make([]int32, records),
		late:      slices.Repeat([]int32{undelivered}, records),
		confirmed: make([]bool, records),
	}
	it.slots = slices.Grow(it.slots, int(spread/slot)+1)[:spread/slot+1]
	for number := range it.delays {
		it.delays[number] = rand.Int32N(int32(spread))
		it.slots[it.delays[number]/slot].due++
	}
	return it
}

func (it *schedule) due(number int) int64 { return it.start + int64(it.delays[number]) }

// slotsBefore counts the slots that have ended by this time.
func (it *schedule) slotsBefore(time int64) int { return min(int((time-it.start)/slot), len(it.slots)) }

func (it *schedule) deliver(number int, time int64) error {
	it.lock.Lock()
	defer it.lock.Unlock()
	late := time - it.due(number)
	if late < 0 {
		return fmt.Errorf("record %d came %d ms early", number, -late)
	}
	if it.late[number] == undelivered {
		it.late[number] = int32(late)
		counts := &it.slots[it.delays[number]/slot]
		counts.delivered++
		if late > onTimeBound {
			counts.late++
		}
	}
	return nil
}

func (it *schedule) confirm(number int) error {
	it.lock.Lock()
	defer it.lock.Unlock()
	if it.confirmed[number] {
		return fmt.Errorf("record %d was accepted twice", number)
	}
	it.confirmed[number] = true
	return nil
}

// missing counts the undelivered records of the slots that have ended by this time.
func (it *schedule) missing(end int64) (count int) {
	it.lock.Lock()
	defer it.lock.Unlock()
	for _, counts := range it.slots[:it.slotsBefore(end)] {
		count += counts.due - counts.delivered
	}
	return count
}

// onTimeSince finds the start of a second, after from, that was on time and has just ended.
func (it *schedule) onTimeSince(from, now int64) (int64, bool) {
	end := now - onTimeBound
	first := it.slotsBefore(end) - onTimeSlots
	since := it.start + int64(first)*slot
	if since < from || it.missing(end) > 0 {
		return 0, false
	}
	it.lock.Lock()
	defer it.lock.Unlock()
	due, late := 0, 0
	for _, counts := range it.slots[first:][:onTimeSlots] {
		due, late = due+counts.due, late+counts.late
	}
	return since, late*100 <= due
}

// each visits the records that are due from this time on, in the slots that have ended by end.
func (it *schedule) each(from, end int64, visit func(number int)) {
	it.lock.Lock()
	defer it.lock.Unlock()
	end = it.start + int64(it.slotsBefore(end))*slot
	for number := range it.delays {
		if due := it.due(number); from <= due && due < end {
			visit(number)
		}
	}
}

// lateness is sorted.
func (it *schedule) lateness(from, end int64) (late []int32) {
	it.each(from, end, func(number int) { late = append(late, it.late[number]) })
	slices.Sort(late)
	return late
}

func (it *schedule) totals(end int64) (due, unconfirmed int) {
	it.each(it.start, end, func(number int) {
		due++
		if !it.confirmed[number] {
			unconfirmed++
		}
	})
	return due, unconfirmed
}
