// Package driver is what the Go clients' drivers share. driver.py describes what they read and write.
package driver

import (
	"context"
	"encoding/json"
	"os"
	"runtime/debug"
	"time"
)

const timeout = 30 * time.Second

// Request has the arguments of every operation.
type Request struct {
	Operation, Topic, Group, Protocol, Codec, Key, Value string
	Partition, Partitions, Total                         int32
	Offset, Timestamp                                    int64
	Count                                                int
	Committed                                            bool
	Records                                              []struct{ Key, Value *string }
	Headers                                              [][2]string
	Settings                                             map[string]string
}

// Serve answers requests until its input ends. The client's version is that of module.
func Serve(module string, run func(ctx context.Context, bootstrap string, r Request) (any, error)) {
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var request Request
		if requests.Decode(&request) != nil {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		reply := map[string]any{}
		if request.Operation == "version" {
			reply["result"] = version(module)
		} else if result, err := run(ctx, os.Args[1], request); err != nil {
			reply["error"] = err.Error()
		} else {
			reply["result"] = result
		}
		cancel()
		if replies.Encode(reply) != nil {
			return
		}
	}
}

func version(module string) string {
	build, _ := debug.ReadBuildInfo()
	for _, dependency := range build.Deps {
		if dependency.Path == module {
			return dependency.Version
		}
	}
	return "unknown"
}

// Bytes keeps null apart from empty.
func Bytes(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

// Consumed is a record as the operation "consume" returns it.
func Consumed(offset int64, at time.Time, key, value []byte, headers [][2]string) []any {
	return []any{offset, at.UnixMilli(), text(key), text(value), append([][2]string{}, headers...)}
}

// Found turns the offset that means "none" into null.
func Found(offset int64) any {
	if offset < 0 {
		return nil
	}
	return offset
}

func text(data []byte) any {
	if data == nil {
		return nil
	}
	return string(data)
}
