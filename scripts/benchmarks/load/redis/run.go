package main

import (
	"fmt"
	"syscall"
	"time"
)

type result struct {
	// A transaction is one operation, and so is a lock with its release.
	Operations uint64  `json:"operations"`
	Seconds    float64 `json:"seconds"`
	PerSecond  float64 `json:"per_second"`
	// Near 1, this program may have been the limit.
	ClientCores float64 `json:"client_cores"`
}

// loop keeps every client busy until the keys or the time run out. It finishes each operation that
// it has started, so no lock stays held.
type loop struct {
	options
	*workload
	poller      int
	connections []*client
	nextKey     keyOrder
	stopping    bool
	busy        int
	operations  uint64
}

func run(options options, workload *workload) (result, error) {
	l := &loop{options: options, workload: workload, nextKey: randomKeys(options.keys)}
	if options.once {
		l.nextKey = everyKey(options.keys, options.rewrite)
	}
	if err := l.connect(); err != nil {
		return result{}, err
	}
	if err := l.prepareServer(); err != nil {
		return result{}, err
	}
	began, used := time.Now(), cpuTime()
	if err := l.drive(began); err != nil {
		return result{}, err
	}
	seconds := time.Since(began).Seconds()
	cores := (cpuTime() - used).Seconds() / seconds
	return result{l.operations, seconds, float64(l.operations) / seconds, cores}, nil
}

func (l *loop) connect() (err error) {
	if l.poller, err = syscall.EpollCreate1(0); err != nil {
		return err
	}
	for index := range l.clients {
		client, err := connect(l.port)
		if err != nil {
			return err
		}
		l.connections = append(l.connections, client)
		event := syscall.EpollEvent{Events: syscall.EPOLLIN, Fd: int32(index)}
		if err := syscall.EpollCtl(l.poller, syscall.EPOLL_CTL_ADD, client.socket, &event); err != nil {
			return err
		}
	}
	return nil
}

func (l *loop) prepareServer() error {
	client := l.connections[0]
	client.numbers = []uint64{0}
	for _, exchange := range l.setUp {
		err := client.send(&exchange, l.workload)
		for done := false; err == nil && !done; {
			done, err = client.receive()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *loop) drive(began time.Time) error {
	for index := range l.connections {
		if err := l.start(index); err != nil {
			return err
		}
	}
	events := make([]syscall.EpollEvent, l.clients)
	for l.busy > 0 {
		ready, err := syscall.EpollWait(l.poller, events, timeoutSeconds*1000)
		if err == syscall.EINTR {
			continue
		}
		if err != nil {
			return err
		}
		if ready == 0 {
			return fmt.Errorf("the server has sent nothing for %d s", timeoutSeconds)
		}
		l.stopping = !l.once && time.Since(began) >= l.duration
		for _, event := range events[:ready] {
			if err := l.advance(int(event.Fd)); err != nil {
				return err
			}
		}
	}
	return nil
}

// start sends a client's next pipeline, unless the run is over.
func (l *loop) start(index int) error {
	client := l.connections[index]
	client.numbers, client.step = client.numbers[:0], 0
	for place := 0; place < l.pipeline && !l.stopping; place++ {
		number, found := l.nextKey()
		if !found {
			break
		}
		if l.exclusive {
			// Each place in each client's pipeline has its own share of the keys.
			places := uint64(l.clients * l.pipeline)
			number = number%(l.keys/places)*places + uint64(index*l.pipeline+place)
		}
		client.numbers = append(client.numbers, number)
	}
	if len(client.numbers) == 0 {
		return nil
	}
	l.busy++
	return client.send(&l.steps[0], l.workload)
}

func (l *loop) advance(index int) error {
	client := l.connections[index]
	if done, err := client.receive(); !done {
		return err
	}
	if client.step++; client.step < len(l.steps) {
		return client.send(&l.steps[client.step], l.workload)
	}
	l.operations += uint64(len(client.numbers))
	l.busy--
	return l.start(index)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	// It fails only for a wrong argument.
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
