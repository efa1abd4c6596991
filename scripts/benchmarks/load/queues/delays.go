package main

import (
	"context"
	"log"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// delayCommands returns these commands:
//
//	fill N      starts the consumers, and stores N records that are due at random times
//	catch-up N  waits until deliveries are on time, for at most N seconds
//	observe N   gives the lateness of the records that are due in the next N seconds
//	check N     fails if a record that is due now has not come after N seconds
//
// A record that comes early, or is accepted twice, ends the process at once.
func delayCommands() commands {
	var plan *schedule
	// await reports whether the condition came true within so many seconds.
	await := func(seconds int, condition func() bool) bool {
		deadline := time.Now().Add(time.Duration(seconds) * time.Second)
		for !condition() {
			if time.Now().After(deadline) {
				return false
			}
			time.Sleep(slot * time.Millisecond)
		}
		return true
	}
	awaitAll := func(seconds int, end int64) {
		if !await(seconds, func() bool { return plan.missing(end) == 0 }) {
			log.Fatalf("%d records are missing %d s after their time", plan.missing(end), seconds)
		}
	}
	return commands{
		"fill": func(records int) answer {
			plan = newSchedule(records, now(), spread.Milliseconds())
			for range *consumers {
				go consume(newMember(), plan)
			}
			produce(0, records, func(number int) []kgo.RecordHeader {
				due := strconv.AppendInt(nil, plan.due(number), 10)
				return []kgo.RecordHeader{{Key: "corelog.deliver.at", Value: due}}
			})
			return answer{"seconds": float64(now()-plan.start) / 1000}
		},
		"catch-up": func(seconds int) answer {
			from := now()
			since, found := from, false
			if !await(seconds, func() bool { since, found = plan.onTimeSince(from, now()); return found }) {
				return answer{}
			}
			return answer{"since": float64(since) / 1000}
		},
		"observe": func(seconds int) answer {
			from := now()
			time.Sleep(time.Duration(seconds) * time.Second)
			end := now()
			awaitAll(int(timeout.Seconds()), end)
			late := plan.lateness(from, end)
			if len(late) == 0 {
				log.Fatal("no record was due in the window; give more records, or a shorter spread")
			}
			at := func(percent int) float64 { return float64(late[(len(late)-1)*percent/100]) }
			return answer{"records": float64(len(late)), "p50": at(50), "p99": at(99), "most": at(100)}
		},
		"check": func(seconds int) answer {
			end := now()
			awaitAll(seconds, end)
			// Time for the confirmations of the last ones.
			time.Sleep(time.Second)
			due, unconfirmed := plan.totals(end)
			return answer{"due": float64(due), "unconfirmed": float64(unconfirmed)}
		},
	}
}

func now() int64 { return time.Now().UnixMilli() }

// consume ignores errors, since the broker is killed under it.
func consume(it *member, plan *schedule) {
	var numbers []int
	for {
		fetches := it.client.PollFetches(context.Background())
		arrived := now()
		fetches.EachRecord(func(record *kgo.Record) {
			check(plan.deliver(numberOf(record.Value), arrived))
		})
		numbers, _ = it.accept(fetches, numbers[:0])
		for _, number := range numbers {
			check(plan.confirm(number))
		}
	}
}
