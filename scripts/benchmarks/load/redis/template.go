package main

import (
	"bytes"
	"fmt"
	"strings"
)

// Each of these bytes marks a part of a template that differs from one operation to the next.
const (
	keyMark   = "\x01"
	fieldMark = "\x02"
	valueMark = "\x03"
)

// In an expected reply, it stands for any number. No value contains it.
const anyNumber = '#'

// Keys have twelve digits, as redis-benchmark's do.
var keyDigits, fieldDigits = strings.Repeat(keyMark, 12), strings.Repeat(fieldMark, 12)

type gap struct {
	mark       byte
	start, end int
}

// template is the bytes of a request or of its reply, with gaps of fixed sizes.
type template struct {
	text []byte
	gaps []gap
}

func newTemplate(text string) template {
	made := template{text: []byte(text)}
	for at := 0; at < len(text); at++ {
		if mark := text[at : at+1]; mark == keyMark || mark == fieldMark || mark == valueMark {
			end := len(text) - len(strings.TrimLeft(text[at:], mark))
			made.gaps = append(made.gaps, gap{text[at], at, end})
			at = end - 1
		}
	}
	return made
}

func (t *template) appendTo(buffer []byte, key, field uint64, values values) []byte {
	base := len(buffer)
	buffer = append(buffer, t.text...)
	for _, gap := range t.gaps {
		switch part := buffer[base+gap.start : base+gap.end]; gap.mark {
		case keyMark[0]:
			fillDigits(part, key)
		case fieldMark[0]:
			fillDigits(part, field)
		default:
			values.fill(part, key)
		}
	}
	return buffer
}

func fillDigits(into []byte, number uint64) {
	for at := len(into) - 1; at >= 0; at-- {
		into[at] = '0' + byte(number%10)
		number /= 10
	}
}

func bulk(text string) string {
	return fmt.Sprintf("$%d\r\n%s\r\n", len(text), text)
}

func command(words ...string) string {
	text := fmt.Sprintf("*%d\r\n", len(words))
	for _, word := range words {
		text += bulk(word)
	}
	return text
}

// match reports whether all the expected replies have come, and fails at the first wrong byte.
func match(expected, received []byte) (bool, error) {
	if bytes.HasPrefix(expected, received) {
		return len(received) == len(expected), nil
	}
	want, got := 0, 0
	for ; want < len(expected) && got < len(received); want++ {
		before := got
		if expected[want] == anyNumber {
			for got < len(received) && '0' <= received[got] && received[got] <= '9' {
				got++
			}
		} else if expected[want] == received[got] {
			got++
		}
		if got == before {
			break
		}
	}
	if got < len(received) {
		return false, fmt.Errorf("expected %.100q, and received %.200q", fromLine(expected, want), fromLine(received, got))
	}
	return want == len(expected), nil
}

func fromLine(text []byte, at int) []byte {
	return text[bytes.LastIndexByte(text[:at], '\n')+1:]
}
