package main

import (
	"slices"
	"testing"

	"github.com/anishathalye/porcupine"
)

const a, b = stride, 2 * stride

func get(value int64) operation  { return operation{Command: "GET", Value: value, Outcome: "done"} }
func set(value int64) operation  { return operation{Command: "SET", Value: value, Outcome: "done"} }
func incr(value int64) operation { return operation{Command: "INCR", Value: value, Outcome: "done"} }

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
		"one client":                 {get(0), incr(1), set(a), incr(a + 1), get(a + 1)},
		"an old read during a write": {set(a), set(b).slow(), get(a), get(b)},
		"a SET that never ran":       {set(a), set(b).unknown(), get(a)},
		"a SET that ran late":        {set(b).unknown(), set(a), get(a), incr(b + 1)},
		"an INCR that ran late":      {incr(0).unknown(), set(a), get(a), get(a + 1)},
		"half of many INCRs":         append(unanswered, get(100), incr(101)),
		"a GET without an answer":    {set(a), get(0).unknown(), get(0).refused()},
	})
}

func TestViolationsFail(t *testing.T) {
	expect(t, false, map[string][]operation{
		"a stale read":              {set(a), set(b), get(a)},
		"a stale read of a counter": {incr(1), incr(0).unknown(), incr(2), get(1)},
		"a read that goes back":     {set(a), set(b).slow(), get(b), get(a)},
		"a lost key":                {set(a), get(0)},
		"a lost INCR":               {incr(1).slow(), incr(1)},
		"a repeated INCR":           {incr(1), get(2)},
		"a repeated unknown INCR":   {incr(0).unknown(), get(1), set(a), get(a + 1)},
		"a repeated unknown SET":    {set(a).unknown(), get(a), set(b), get(a)},
		"an INCR seen too early":    {get(1), incr(0).unknown()},
		"a SET seen too early":      {get(a), set(a).unknown()},
		"a refused SET that ran":    {set(a).refused(), get(a)},
		"a refused INCR that ran":   {incr(0).refused(), get(1)},
	})
}
