package main

import (
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
)

const keysPerListing = 1000

// A reply sends the response to a request that has been carried out.
type reply func() error

// answer knows the four requests that corelog makes. It checks no signature.
func answer(bucket *bucket, client *link, request *http.Request, note *entry) (reply, error) {
	switch query := request.URL.Query(); {
	case request.Method == "PUT" && request.ContentLength >= 0:
		return put(bucket, client, request, note)
	case request.Method == "GET" && query.Has("list-type"):
		note.Method = "LIST"
		return list(bucket, client, request), nil
	case request.Method == "GET":
		return get(bucket, client, request, note), nil
	case request.Method == "POST" && query.Has("delete"):
		note.Method = "DELETE"
		return deleteObjects(bucket, client, request)
	}
	return nil, fmt.Errorf("the store does not know %s %s", request.Method, request.URL)
}

func put(bucket *bucket, client *link, request *http.Request, note *entry) (reply, error) {
	value := object{size: request.ContentLength}
	// An object of records begins with a Kafka batch, and a page or a manifest with a name.
	first, err := client.Peek(int(min(value.size, magicAt+1)))
	if err != nil {
		return nil, err
	}
	value.hasRecords = len(first) > magicAt && first[0] == 0 && first[magicAt] == 2
	switch {
	case !value.hasRecords || value.size < largeBytes:
		value.bytes = make([]byte, value.size)
		_, err = io.ReadFull(client, value.bytes)
	case bucket.file == nil:
		err = client.skip(value.size)
	default:
		value.position = bucket.reserve(value.size)
		err = client.receiveInto(bucket.file, value.position, value.size)
	}
	if err != nil {
		return nil, err
	}
	if !bucket.put(note.Key, value, request.Header.Get("If-None-Match") != "*") {
		return func() error { return client.refuse(http.StatusPreconditionFailed, "PreconditionFailed") }, nil
	}
	note.Bytes, note.hasRecords = value.size, value.hasRecords
	return func() error { return client.send(http.StatusOK, "", nil) }, nil
}

func get(bucket *bucket, client *link, request *http.Request, note *entry) reply {
	value, isFound := bucket.get(note.Key)
	if !isFound || value.bytes == nil && bucket.file == nil {
		return func() error { return client.refuse(http.StatusNotFound, "NoSuchKey") }
	}
	status, headers, first, last := http.StatusOK, "", int64(0), value.size-1
	if wanted := request.Header.Get("Range"); wanted != "" {
		_, err := fmt.Sscanf(wanted, "bytes=%d-%d", &first, &last)
		if last = min(last, value.size-1); err != nil || first < 0 || first > last {
			return func() error { return client.refuse(http.StatusRequestedRangeNotSatisfiable, "InvalidRange") }
		}
		status = http.StatusPartialContent
		headers = fmt.Sprintf("Content-Range: bytes %d-%d/%d\r\n", first, last, value.size)
	}
	size := last + 1 - first
	note.Bytes, note.hasRecords = size, value.hasRecords
	if value.bytes != nil {
		return func() error { return client.send(status, headers, value.bytes[first:last+1]) }
	}
	return func() error { return client.sendFile(status, headers, bucket.file, value.position+first, size) }
}

func list(bucket *bucket, client *link, request *http.Request) reply {
	query, root := request.URL.Query(), path.Clean(request.URL.Path)
	folder := path.Join(root, query.Get("prefix"))
	keys, hasMore := bucket.list(folder, query.Get("continuation-token"), keysPerListing)
	body := []byte("<ListBucketResult>")
	for _, key := range keys {
		const format = "<Contents><Key>%s</Key><Size>%d</Size>" +
			"<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
		value, _ := bucket.get(key)
		body = fmt.Appendf(body, format, strings.TrimPrefix(key, root+"/"), value.size)
	}
	if hasMore {
		body = fmt.Appendf(body, "<NextContinuationToken>%s</NextContinuationToken>", keys[len(keys)-1])
	}
	return func() error { return client.send(http.StatusOK, "", append(body, "</ListBucketResult>"...)) }
}

func deleteObjects(bucket *bucket, client *link, request *http.Request) (reply, error) {
	var wanted struct {
		Keys []string `xml:"Object>Key"`
	}
	text, err := io.ReadAll(request.Body)
	if err == nil {
		err = xml.Unmarshal(text, &wanted)
	}
	body := []byte("<DeleteResult>")
	for at, key := range wanted.Keys {
		body = fmt.Appendf(body, "<Deleted><Key>%s</Key></Deleted>", key)
		wanted.Keys[at] = path.Join(request.URL.Path, key)
	}
	bucket.delete(wanted.Keys)
	return func() error { return client.send(http.StatusOK, "", append(body, "</DeleteResult>"...)) }, err
}
