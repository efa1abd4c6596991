package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
)

// download reads whole objects, `parallel` at a time, and does nothing with their bytes.
func download(port, parallel int, keys []string) {
	waiting := make(chan string, len(keys))
	for _, key := range keys {
		waiting <- key
	}
	close(waiting)
	client := http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: parallel}}
	timeReaders(parallel, func(int) (bytes int64) {
		buffer := make([]byte, 1<<20)
		for key := range waiting {
			response, err := client.Get(fmt.Sprintf("http://127.0.0.1:%d%s", port, key))
			must(err)
			if response.StatusCode != http.StatusOK {
				log.Fatalf("the store answers %s for %s", response.Status, key)
			}
			// The wrapper hides the method with which io.Discard would use a small buffer.
			count, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, response.Body, buffer)
			must(err)
			must(response.Body.Close())
			bytes += count
		}
		return bytes
	})
}
