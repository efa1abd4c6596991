package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"syscall"
)

// A link is a client's connection. It moves large bodies with as little CPU time as it can, which
// the server of net/http does not allow.
type link struct {
	*bufio.Reader
	socket *net.TCPConn
	raw    syscall.RawConn
	buffer []byte
}

func newLink(socket *net.TCPConn) *link {
	raw, err := socket.SyscallConn()
	must(err)
	return &link{Reader: bufio.NewReader(socket), socket: socket, raw: raw}
}

func head(status int, headers string, size int64) []byte {
	const format = "HTTP/1.1 %d %s\r\nContent-Length: %d\r\nETag: \"0\"\r\n" +
		"Last-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n%s\r\n"
	return fmt.Appendf(nil, format, status, http.StatusText(status), size, headers)
}

func (it *link) send(status int, headers string, body []byte) error {
	_, err := (&net.Buffers{head(status, headers, int64(len(body))), body}).WriteTo(it.socket)
	return err
}

func (it *link) refuse(status int, code string) error {
	return it.send(status, "", []byte("<Error><Code>"+code+"</Code></Error>"))
}

func (it *link) sendFile(status int, headers string, file *os.File, position, size int64) error {
	if _, err := it.socket.Write(head(status, headers, size)); err != nil {
		return err
	}
	return repeat(it.raw.Write, size, func(socket, left int) (int, error) {
		return syscall.Sendfile(socket, int(file.Fd()), &position, left)
	})
}

func (it *link) scratch() []byte {
	if it.buffer == nil {
		it.buffer = make([]byte, 1<<20)
	}
	return it.buffer
}

func (it *link) receiveInto(file *os.File, position, size int64) error {
	body := io.LimitReader(it, size)
	copied, err := io.CopyBuffer(io.NewOffsetWriter(file, position), body, it.scratch())
	if err == nil && copied < size {
		return io.ErrUnexpectedEOF
	}
	return err
}

// skip has the kernel drop the bytes, without copying them.
func (it *link) skip(size int64) error {
	buffered, _ := it.Discard(min(it.Buffered(), int(size)))
	return repeat(it.raw.Read, size-int64(buffered), func(socket, left int) (int, error) {
		buffer := it.scratch()
		count, _, err := syscall.Recvfrom(socket, buffer[:min(left, len(buffer))], syscall.MSG_TRUNC)
		return count, err
	})
}

// repeat calls `move` whenever the socket is ready, until that has moved `size` bytes.
func repeat(whenReady func(func(uintptr) bool) error, size int64, move func(socket, left int) (int, error)) error {
	var failure error
	err := whenReady(func(socket uintptr) bool {
		for size > 0 && failure == nil {
			switch count, err := move(int(socket), int(size)); {
			case err == syscall.EAGAIN:
				return false
			case err == syscall.EINTR:
			case err != nil:
				failure = err
			case count == 0:
				failure = io.ErrUnexpectedEOF
			default:
				size -= int64(count)
			}
		}
		return true
	})
	if err != nil {
		return err
	}
	return failure
}
