package main

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"sync"
	"syscall"
)

const blockSize = 4096

// Acknowledged is all that the broker has promised to keep.
type Acknowledged struct {
	// Topics counts the topics that have been created, in the order of topicName.
	Topics int64
	// Ends has the end offset of each stream.
	Ends [len(streams)]int64
	// The first stream starts at or after Trimmed, and at or before Trimming.
	Trimmed, Trimming int64
	Offset            int64
	Transactions      int64
}

// A ledger keeps Acknowledged in the last block of a drive or a file. Each change is one direct write, so a
// record of the drive's writes shows what had been acknowledged at any moment.
type ledger struct {
	sync.Mutex
	state    Acknowledged
	drive    *os.File
	position int64
	block    []byte
}

func openLedger(path string) *ledger {
	drive := must(os.OpenFile(path, os.O_RDWR|syscall.O_DIRECT, 0))
	// Direct I/O needs aligned memory.
	access, flags := syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE
	it := &ledger{drive: drive, block: must(syscall.Mmap(-1, 0, blockSize, access, flags))}
	it.position = must(drive.Seek(-blockSize, io.SeekEnd))
	must(drive.ReadAt(it.block, it.position))
	if text := bytes.TrimRight(it.block, "\x00"); len(text) > 0 {
		check(json.Unmarshal(text, &it.state))
	}
	return it
}

func (it *ledger) read() Acknowledged {
	it.Lock()
	defer it.Unlock()
	return it.state
}

func (it *ledger) note(change func(*Acknowledged)) {
	it.Lock()
	defer it.Unlock()
	change(&it.state)
	clear(it.block)
	copy(it.block, must(json.Marshal(it.state)))
	must(it.drive.WriteAt(it.block, it.position))
}
