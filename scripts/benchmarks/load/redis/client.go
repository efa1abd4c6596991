package main

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"unsafe"
)

const (
	timeoutSeconds = 120
	readSize       = 16 << 10
)

// client is one connection, with one pipeline in progress at a time. Its socket blocks, and it uses
// raw system calls, which bypass Go's scheduler.
type client struct {
	socket int
	// The key numbers of the operations in progress, and the step that they have reached.
	numbers                     []uint64
	step                        int
	request, expected, received []byte
}

func connect(port int) (*client, error) {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	timeout := &syscall.Timeval{Sec: timeoutSeconds}
	err = errors.Join(
		syscall.SetsockoptInt(socket, syscall.IPPROTO_TCP, syscall.TCP_NODELAY, 1),
		syscall.SetsockoptTimeval(socket, syscall.SOL_SOCKET, syscall.SO_SNDTIMEO, timeout),
		syscall.SetsockoptTimeval(socket, syscall.SOL_SOCKET, syscall.SO_RCVTIMEO, timeout),
	)
	if err != nil {
		return nil, err
	}
	address := &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}
	for err = syscall.EINTR; err == syscall.EINTR || err == syscall.EALREADY; {
		err = syscall.Connect(socket, address)
	}
	if err != nil && err != syscall.EISCONN {
		return nil, fmt.Errorf("cannot connect to port %d: %w", port, err)
	}
	return &client{socket: socket}, nil
}

// send sends the request once for each of the client's key numbers.
func (c *client) send(exchange *exchange, workload *workload) error {
	c.request, c.expected, c.received = c.request[:0], c.expected[:0], c.received[:0]
	for _, number := range c.numbers {
		key, field := number/workload.fields, number%workload.fields
		c.request = exchange.request.appendTo(c.request, key, field, workload.values)
		c.expected = exchange.reply.appendTo(c.expected, key, field, workload.values)
	}
	for rest := c.request; len(rest) > 0; {
		sent, err := c.transfer(syscall.SYS_SENDTO, rest)
		if err != nil {
			return fmt.Errorf("cannot send: %w", err)
		}
		rest = rest[sent:]
	}
	return nil
}

// receive reads once, and reports whether every reply has come.
func (c *client) receive() (bool, error) {
	had := len(c.received)
	c.received = slices.Grow(c.received, readSize)
	size, err := c.transfer(syscall.SYS_RECVFROM, c.received[had:cap(c.received)])
	if err != nil {
		return false, fmt.Errorf("cannot receive: %w", err)
	}
	if size == 0 {
		return false, errors.New("the server closed the connection")
	}
	c.received = c.received[:had+size]
	return match(c.expected, c.received)
}

func (c *client) transfer(call uintptr, buffer []byte) (int, error) {
	for {
		size, _, errno := syscall.RawSyscall6(call, uintptr(c.socket), uintptr(unsafe.Pointer(&buffer[0])), uintptr(len(buffer)), 0, 0, 0)
		if errno == 0 {
			return int(size), nil
		}
		if errno != syscall.EINTR {
			return 0, errno
		}
	}
}
