// The client that runs inside a guest. It writes to a broker and notes each acknowledgement on a
// drive, or checks that a broker still has all that is noted there.
//
//	client BOOTSTRAP DRIVE write DURATION
//	client BOOTSTRAP DRIVE check
//	client BOOTSTRAP DRIVE show
//
// The first two print the number of acknowledged records, and the last all that is noted.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const checkTimeout = 40 * time.Second

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func connect(options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(options,
		kgo.SeedBrokers(os.Args[1]),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerLinger(0),
		kgo.UnknownTopicRetries(-1),
		kgo.MetadataMinAge(50*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
	)...))
}

// retry repeats a step until it succeeds, or returns its last error when the time is up.
func retry(ctx context.Context, step func() error) error {
	for {
		if err := step(); err == nil || !pause(ctx, 50*time.Millisecond) {
			return err
		}
	}
}

// pause returns whether there is time left afterwards.
func pause(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return ctx.Err() == nil
	}
}

type lister func(context.Context, ...string) (kadm.ListedOffsets, error)

func listOffset(ctx context.Context, list lister, it stream) (offset int64, err error) {
	err = retry(ctx, func() error {
		offsets, err := list(ctx, it.topic)
		if found, ok := offsets.Lookup(it.topic, it.partition); ok {
			offset = found.Offset
			return found.Err
		}
		return fmt.Errorf("%s has no partition %d: %v", it.topic, it.partition, err)
	})
	return offset, err
}

func main() {
	log.SetFlags(0)
	const usage = "usage: client BOOTSTRAP DRIVE write DURATION | check | show"
	if len(os.Args) < 4 {
		log.Fatal(usage)
	}
	ledger, timeout := openLedger(os.Args[2]), checkTimeout
	if len(os.Args) > 4 {
		timeout = must(time.ParseDuration(os.Args[4]))
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	switch os.Args[3] {
	case "write":
		write(ctx, ledger)
	case "check":
		verify(ctx, ledger.read())
	case "show":
		fmt.Printf("%+v\n", ledger.read())
		return
	default:
		log.Fatal(usage)
	}
	state := ledger.read()
	records := state.Transactions * partitions
	for _, end := range state.Ends {
		records += end
	}
	fmt.Println(records)
}
