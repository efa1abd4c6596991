package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// An entry is one request in the log. It ends when its response begins, in seconds since 1970.
type entry struct {
	Method     string  `json:"method"`
	Key        string  `json:"key"`
	Bytes      int64   `json:"bytes"`
	Began      float64 `json:"began"`
	Ended      float64 `json:"ended"`
	hasRecords bool
}

// totals count all requests, but only the objects and the bytes that hold records.
type totals struct {
	Requests   int64 `json:"requests"`
	Objects    int64 `json:"objects"`
	Uploaded   int64 `json:"uploaded"`
	Downloaded int64 `json:"downloaded"`
}

type store struct {
	bucket *bucket
	delay  atomic.Int64

	lock   sync.Mutex
	totals totals
	// It is nil while no log is kept.
	log []entry
}

func now() float64 {
	return float64(time.Now().UnixMicro()) / 1e6
}

// serve prints its port, and then answers each line of stdin until that ends:
//
//	delay N   adds N ms to each request from now on
//	totals 0  prints the totals
//	log 1     starts a log of the requests
//	log 0     ends the log, and prints it
//	keys 0    prints the keys of the objects that hold records
func serve(bucket *bucket) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(err)
	it := &store{bucket: bucket}
	go func() {
		for {
			socket, err := listener.AcceptTCP()
			must(err)
			go it.serveClient(newLink(socket))
		}
	}()
	report(listener.Addr().(*net.TCPAddr).Port)
	for {
		var verb string
		var number int64
		if _, err := fmt.Fscanln(os.Stdin, &verb, &number); err != nil {
			return
		}
		report(it.obey(verb, number))
	}
}

func (it *store) obey(verb string, number int64) (result any) {
	it.lock.Lock()
	defer it.lock.Unlock()
	switch verb {
	case "delay":
		it.delay.Store(number * int64(time.Millisecond))
	case "totals":
		result = it.totals
	case "log":
		if result, it.log = it.log, nil; number != 0 {
			it.log = []entry{}
		}
	case "keys":
		result = it.bucket.keysOfRecords()
	default:
		log.Fatalf("there is no command %q", verb)
	}
	return result
}

func (it *store) serveClient(client *link) {
	defer client.socket.Close()
	for {
		err := it.serveRequest(client)
		for _, hasLeft := range []error{io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE} {
			if errors.Is(err, hasLeft) {
				return
			}
		}
		must(err)
	}
}

func (it *store) serveRequest(client *link) error {
	request, err := http.ReadRequest(client.Reader)
	if err != nil {
		return err
	}
	note := entry{Method: request.Method, Key: request.URL.Path, Began: now()}
	reply, err := answer(it.bucket, client, request, &note)
	if err != nil {
		return err
	}
	time.Sleep(time.Duration(it.delay.Load()))
	note.Ended = now()
	it.count(note)
	return reply()
}

func (it *store) count(note entry) {
	it.lock.Lock()
	defer it.lock.Unlock()
	it.totals.Requests++
	if note.hasRecords && note.Method == "PUT" {
		it.totals.Objects++
		it.totals.Uploaded += note.Bytes
	} else if note.hasRecords {
		it.totals.Downloaded += note.Bytes
	}
	if it.log != nil {
		it.log = append(it.log, note)
	}
}
