package main

import (
	"slices"
	"testing"

	"github.com/anishathalye/porcupine"
)

const a, b, c = stride, 2 * stride, 3 * stride

func get(value int64) operation  { return operation{Command: "GET", Value: value, Outcome: "done"} }
func set(value int64) operation  { return operation{Command: "SET", Value: value, Outcome: "done"} }
func incr(value int64) operation { return operation{Command: "INCR", Value: value, Outcome: "done"} }
func flush() operation           { return operation{Command: "CLEAR", Outcome: "done"} }

func cas(expected, value int64) operation {
	return operation{Command: "CAS", Expected: expected, Value: value, Outcome: "done"}
}

func (op operation) unknown() operation { op.Outcome = "unknown"; return op }
func (op operation) refused() operation { op.Outcome = "refused"; return op }

// A slow operation overlaps all that follow it. The others run one after another.
func (op operation) slow() operation { op.Ended = 1 << 30; return op }

func expect(t *testing.T, wanted bool, scenarios map[string][]operation) {
	for name, scenario := range scenarios {
		for at := range scenario {
			scenario[at].Began = int64(2 * at)
			scenario[at].Ended += scenario[at].Began + 1
		}
		if porcupine.CheckOperations(model, history(scenario)) != wanted {
			t.Errorf("%s: linearizable should be %v", name, wanted)
		}
	}
}

func TestSoundHistoriesPass(t *testing.T) {
	unanswered := slices.Repeat([]operation{incr(0).unknown()}, 200)
	expect(t, true, map[string][]operation{
		"one client":                  {get(0), incr(1), set(a), incr(a + 1), get(a + 1)},
		"an old read during a write":  {set(a), set(b).slow(), get(a), get(b)},
		"a SET that never ran":        {set(a), set(b).unknown(), get(a)},
		"a SET that ran late":         {set(b).unknown(), set(a), get(a), incr(b + 1)},
		"an INCR that ran late":       {incr(0).unknown(), set(a), get(a), get(a + 1)},
		"half of many INCRs":          append(unanswered, get(100), incr(101)),
		"a GET without an answer":     {set(a), get(0).unknown(), get(0).refused()},
		"a chain of CAS":              {cas(0, a), incr(a + 1), cas(a+1, b), get(b)},
		"a CAS that never ran":        {set(a), cas(a, b).unknown(), set(c), get(c)},
		"a CAS that ran late":         {set(a), cas(a, b).unknown(), get(a), get(b)},
		"a CAS after an unknown INCR": {incr(0).unknown(), cas(1, a)},
		"a flush":                     {set(a), flush(), get(0), incr(1)},
		"a flush that never ran":      {set(a), flush().unknown(), get(a)},
		"a flush that ran late":       {flush().unknown(), set(a), get(a), incr(1)},
		"a late flush, then an INCR":  {flush().unknown(), incr(0).unknown(), set(a), get(1)},
	})
}

func TestViolationsFail(t *testing.T) {
	expect(t, false, map[string][]operation{
		"a stale read":                 {set(a), set(b), get(a)},
		"a stale read of a counter":    {incr(1), incr(0).unknown(), incr(2), get(1)},
		"a read that goes back":        {set(a), set(b).slow(), get(b), get(a)},
		"a lost key":                   {set(a), get(0)},
		"a lost INCR":                  {incr(1).slow(), incr(1)},
		"a repeated INCR":              {incr(1), get(2)},
		"a repeated unknown INCR":      {incr(0).unknown(), get(1), set(a), get(a + 1)},
		"a repeated unknown SET":       {set(a).unknown(), get(a), set(b), get(a)},
		"an INCR seen too early":       {get(1), incr(0).unknown()},
		"a SET seen too early":         {get(a), set(a).unknown()},
		"a refused SET that ran":       {set(a).refused(), get(a)},
		"a refused INCR that ran":      {incr(0).refused(), get(1)},
		"two winners of a CAS":         {set(a), cas(a, b).slow(), cas(a, c)},
		"a CAS that missed a write":    {set(a), incr(a + 1), cas(a, b)},
		"a CAS that missed a flush":    {set(a), flush(), cas(a, b)},
		"a wrong unknown CAS":          {set(a), set(b), cas(a, c).unknown(), get(c)},
		"an aborted CAS that ran":      {set(a), cas(a, b).refused(), get(b)},
		"a value back after a flush":   {set(a), flush(), get(0), get(a)},
		"a write lost to an old flush": {flush(), set(a), get(0)},
		"a repeated unknown flush":     {flush().unknown(), set(a), get(0), set(b), get(0)},
		"a stale read, not a flush":    {flush().unknown(), set(a), set(b), get(a)},
	})
}
