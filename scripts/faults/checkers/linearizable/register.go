package main

import (
	"fmt"
	"math"

	"github.com/anishathalye/porcupine"
)

// The distance between the values that SET and CAS write, which increments never cover.
const stride = 1_000_000

// An operation is as registers.py records it. An absent key has the value 0.
//
// Its command is GET, SET, INCR, CAS or CLEAR. A CAS that is done found the expected value.
type operation struct {
	Node                          int
	Key, Command, Chosen, Outcome string
	Expected, Value, Began, Ended int64
}

// An INCR or a CLEAR without an answer may take effect at any later time, or never. Trying every
// subset of them would take too long, so they are counted as spare, and spent when an answer needs them.
type register struct{ value, spareIncrements, spareClears int64 }

func (r register) holding(value int64) register {
	r.value = value
	return r
}

func (r register) reach(value int64) (bool, register) {
	if value < r.value && r.spareClears > 0 {
		r.value, r.spareClears = 0, r.spareClears-1
	}
	spent := value - r.value
	r.spareIncrements -= spent
	return spent >= 0 && r.spareIncrements >= 0, r.holding(value)
}

func (r register) step(op operation) (bool, register) {
	isPossible, isUnknown := true, op.Outcome == "unknown"
	switch {
	case op.Command == "INCR" && isUnknown:
		r.spareIncrements++
		return true, r
	case op.Command == "CLEAR" && isUnknown:
		r.spareClears++
		return true, r
	case op.Command == "GET":
		isPossible, r = r.reach(op.Value)
	case op.Command == "INCR":
		isPossible, r = r.reach(op.Value - 1)
	case op.Command == "CAS":
		isPossible, r = r.reach(op.Expected)
	}
	return isPossible, r.holding(op.Value)
}

var model = porcupine.Model{
	Init: func() any { return register{} },
	Step: func(state, input, _ any) (bool, any) { return state.(register).step(input.(operation)) },
	DescribeOperation: func(input, _ any) string {
		op := input.(operation)
		what := fmt.Sprintf("%s %d", op.Command, op.Value)
		if op.Command == "CAS" {
			what += fmt.Sprintf(" if %d", op.Expected)
		}
		return fmt.Sprintf("%s, by %s on node %d, %s", what, op.Chosen, op.Node, op.Outcome)
	},
}

// history gives one key's operations the intervals in which they may have taken effect.
//
// It leaves out what was refused, so that any effect of it is a violation. It also leaves out an
// unanswered SET or CAS whose value no answer stems from, which may as well never have run.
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
		case op.Outcome == "unknown" && (op.Command == "INCR" || op.Command == "CLEAR"):
			timed.Return = op.Began
		case op.Outcome == "unknown" && (op.Command == "SET" || op.Command == "CAS") && seen[op.Value/stride]:
			timed.Return = math.MaxInt64
		default:
			continue
		}
		kept = append(kept, timed)
	}
	return kept
}
