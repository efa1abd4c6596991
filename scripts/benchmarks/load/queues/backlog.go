package main

import (
	"context"
	"log"
	"sync"
	"sync/atomic"
	"time"
)

// A queue's workers ask for records only while they are in take.
type queue interface {
	// fill stores the records with the numbers from first up to end.
	fill(first, end int)
	workers() int
	// take fetches some records and accepts them. It appends the numbers of those whose acceptance
	// the server confirmed, and reports an error if there are others.
	take(ctx context.Context, worker int, numbers []int) ([]int, error)
}

// backlogCommands returns these commands:
//
//	fill N   stores N more records
//	drain N  accepts them, and fails if that takes N seconds, or if any comes twice
func backlogCommands(it queue) commands {
	var first, end int
	return commands{
		"fill": func(records int) answer {
			// A fetch that is left from the last drain would otherwise take records early.
			time.Sleep(fetchWait + 100*time.Millisecond)
			first, end = end, end+records
			it.fill(first, end)
			return answer{}
		},
		"drain": func(seconds int) answer {
			return drain(it, first, end, time.Duration(seconds)*time.Second)
		},
	}
}

func drain(it queue, first, end int, limit time.Duration) answer {
	var (
		lock     sync.Mutex
		accepted = make([]bool, end-first)
		left     = end - first
		elapsed  time.Duration
		busy     atomic.Int64
		group    sync.WaitGroup
	)
	ctx, finish := context.WithTimeout(context.Background(), limit)
	defer finish()
	start := time.Now()
	note := func(numbers []int) {
		lock.Lock()
		defer lock.Unlock()
		for _, number := range numbers {
			if number < first || number >= end || accepted[number-first] {
				log.Fatalf("record %d was accepted twice, or never stored", number)
			}
			accepted[number-first] = true
		}
		if left -= len(numbers); left == 0 {
			elapsed = time.Since(start)
			finish()
		}
	}
	for worker := range it.workers() {
		group.Go(func() {
			var numbers []int
			var once sync.Once
			for ctx.Err() == nil {
				if numbers = must(it.take(ctx, worker, numbers[:0])); len(numbers) > 0 {
					once.Do(func() { busy.Add(1) })
					note(numbers)
				}
			}
		})
	}
	group.Wait()
	if left > 0 {
		log.Fatalf("after %v, %d of %d records are not accepted", limit, left, end-first)
	}
	return answer{
		"seconds":    elapsed.Seconds(),
		"busy_share": float64(busy.Load()) / float64(it.workers()),
	}
}
