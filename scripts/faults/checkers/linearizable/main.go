// Checks a JSON file of operations on registers for linearizability, with Porcupine.
//
// It prints a line for each key that fails or cannot be decided, and draws its history beside the file.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/anishathalye/porcupine"
)

const timeout = time.Minute

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: linearizable HISTORY.json")
	}
	text, err := os.ReadFile(os.Args[1])
	must(err)
	var operations []operation
	must(json.Unmarshal(text, &operations))

	byKey := map[string][]operation{}
	for _, op := range operations {
		byKey[op.Key] = append(byKey[op.Key], op)
	}
	for key, own := range byKey {
		verdict, found := porcupine.CheckOperationsVerbose(model, history(own), timeout)
		if verdict != porcupine.Ok {
			page := filepath.Join(filepath.Dir(os.Args[1]), "key-"+key+".html")
			must(porcupine.VisualizePath(model, found, page))
			fmt.Printf("key %s: %s; see %s\n", key, verdict, page)
		}
	}
}
