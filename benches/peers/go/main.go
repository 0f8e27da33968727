// The Go worker: go-redsync and etcd's concurrency package.
// It speaks the protocol of benches/protocol.
package main

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"log"
	"os"
	"runtime/debug"
	"slices"
)

// request has the fields of every kind of request.
type request struct {
	Request  string
	Library  string
	Endpoint struct{ Addresses []string }
	Tuning   struct {
		Variant     string
		Connections int
		RetryMs     int `json:"retry_ms"`
	}
	Load struct {
		Tasks    int
		Keys     string
		KeyCount int `json:"key_count"`
		Body     string
	}
	Prefix    string
	FirstTask int `json:"first_task"`
	Millis    int
	Ledger    string
	Waits     string
}

type reply struct {
	Cycles       int `json:"cycles"`
	CyclesInTime int `json:"cycles_in_time"`
}

// contender is a connected lock library. Any failure ends the process.
type contender interface {
	cycle(task int, key string, body func())
	// sell reads the stock and writes back one less.
	sell()
	close()
}

func main() {
	// A service has a heap worth the name; with next to none, the collector would hardly rest.
	debug.SetGCPercent(1600)

	var peer contender
	var waits [][]float32
	replies := json.NewEncoder(os.Stdout)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var asked request
		var answer reply
		check(json.Unmarshal(lines.Bytes(), &asked))
		switch asked.Request {
		case "connect":
			peer = connect(asked)
		case "run":
			answer, waits = run(peer, asked)
		case "finish":
			peer.close()
			bytes := must(binary.Append(nil, binary.LittleEndian, slices.Concat(waits...)))
			check(os.WriteFile(asked.Waits, bytes, 0o600))
		default:
			log.Fatalf("unknown request %q", asked.Request)
		}
		check(replies.Encode(answer))
	}
}

func connect(asked request) contender {
	switch asked.Library {
	case "redsync":
		return connectRedsync(asked)
	case "concurrency":
		return connectEtcd(asked)
	}
	log.Fatalf("%q is not written in Go", asked.Library)
	return nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
