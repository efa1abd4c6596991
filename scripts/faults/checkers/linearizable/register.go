package main

import (
	"fmt"
	"math"

	"github.com/anishathalye/porcupine"
)

// The distance between the values that SET writes, which increments never cover.
const stride = 1_000_000

// An operation is as registers.py records it. An absent key has the value 0.
type operation struct {
	Node                  int
	Key, Command, Outcome string
	Value, Began, Ended   int64
}

// An INCR without an answer may take effect at any later time, or never. Trying every subset of
// them would take too long, so they are counted as spare, and spent when an answer needs them.
type register struct{ value, spare int64 }

func (r register) reach(value int64) (bool, register) {
	spent := value - r.value
	return 0 <= spent && spent <= r.spare, register{value, r.spare - spent}
}

func (r register) step(op operation) (bool, register) {
	switch {
	case op.Command == "SET":
		return true, register{op.Value, r.spare}
	case op.Command == "GET":
		return r.reach(op.Value)
	case op.Outcome == "unknown":
		return true, register{r.value, r.spare + 1}
	default:
		return register{r.value + 1, r.spare}.reach(op.Value)
	}
}

var model = porcupine.Model{
	Init: func() any { return register{} },
	Step: func(state, input, _ any) (bool, any) { return state.(register).step(input.(operation)) },
	DescribeOperation: func(input, _ any) string {
		op := input.(operation)
		return fmt.Sprintf("%s %d on node %d, %s", op.Command, op.Value, op.Node, op.Outcome)
	},
}

// history gives one key's operations the intervals in which they may have taken effect.
//
// It leaves out what was refused, so that any effect of it is a violation. It also leaves out an
// unanswered SET whose value no answer stems from, which may as well never have run.
func history(operations []operation) (kept []porcupine.Operation) {
	seen := map[int64]bool{}
	for _, op := range operations {
		if op.Outcome == "done" {
			seen[op.Value/stride] = true
		}
	}
	for _, op := range operations {
		timed := porcupine.Operation{ClientId: op.Node, Input: op, Call: op.Began, Return: op.Ended}
		switch {
		case op.Outcome == "done":
		case op.Outcome == "unknown" && op.Command == "INCR":
			timed.Return = op.Began
		case op.Outcome == "unknown" && op.Command == "SET" && seen[op.Value/stride]:
			timed.Return = math.MaxInt64
		default:
			continue
		}
		kept = append(kept, timed)
	}
	return kept
}
