package main

import (
	"os"
	"path"
	"slices"
	"sync"
)

// An object of records is large from this size on. All other objects are kept in memory.
const largeBytes = 64 << 10

type object struct {
	size int64
	// Its bytes, or nil if it is large.
	bytes []byte
	// Where a large one begins in the bucket's file.
	position   int64
	hasRecords bool
}

// A bucket holds objects by their path. The space of a large object is never used again.
type bucket struct {
	// It has no name, so it ends with the process. Without it, large objects are discarded.
	file *os.File

	lock    sync.Mutex
	fileEnd int64
	objects map[string]object
	// The paths in each folder, in order.
	folders map[string][]string
}

func newBucket(dir string) *bucket {
	it := &bucket{objects: map[string]object{}, folders: map[string][]string{}}
	if dir != "" {
		file, err := os.CreateTemp(dir, "objects")
		must(err)
		must(os.Remove(file.Name()))
		it.file = file
	}
	return it
}

func (it *bucket) reserve(size int64) (position int64) {
	it.lock.Lock()
	defer it.lock.Unlock()
	it.fileEnd += size
	return it.fileEnd - size
}

// put returns false if the key is taken and must not be replaced.
func (it *bucket) put(key string, value object, replaces bool) bool {
	it.lock.Lock()
	defer it.lock.Unlock()
	folder := path.Dir(key)
	at, isTaken := slices.BinarySearch(it.folders[folder], key)
	if isTaken && !replaces {
		return false
	} else if !isTaken {
		it.folders[folder] = slices.Insert(it.folders[folder], at, key)
	}
	it.objects[key] = value
	return true
}

func (it *bucket) get(key string) (object, bool) {
	it.lock.Lock()
	defer it.lock.Unlock()
	value, isFound := it.objects[key]
	return value, isFound
}

// list returns up to `most` keys that follow `after`. It leaves out the folder's own folders.
func (it *bucket) list(folder, after string, most int) (keys []string, hasMore bool) {
	it.lock.Lock()
	defer it.lock.Unlock()
	at, _ := slices.BinarySearch(it.folders[folder], after+"\x00")
	rest := it.folders[folder][at:]
	return slices.Clone(rest[:min(most, len(rest))]), len(rest) > most
}

func (it *bucket) delete(keys []string) {
	it.lock.Lock()
	defer it.lock.Unlock()
	gone := map[string]bool{}
	folders := map[string]bool{}
	for _, key := range keys {
		delete(it.objects, key)
		gone[key], folders[path.Dir(key)] = true, true
	}
	for folder := range folders {
		it.folders[folder] = slices.DeleteFunc(it.folders[folder], func(key string) bool { return gone[key] })
	}
}

func (it *bucket) keysOfRecords() []string {
	it.lock.Lock()
	defer it.lock.Unlock()
	keys := []string{}
	for key, value := range it.objects {
		if value.hasRecords {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}
