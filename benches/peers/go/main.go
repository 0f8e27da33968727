// The Go worker: go-redsync, rueidislock, etcd's concurrency package and client-go.
// It speaks the protocol of benches/protocol.
package main

import (
	"context"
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
	Endpoint struct {
		Addresses []string
		Settings  struct{ Kubeconfig string }
	}
	Tuning struct {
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
	Prefix      string
	FirstTask   int `json:"first_task"`
	Millis      int
	Arrivals    []int
	AfterMillis []int `json:"after_millis"`
	Ledger      string
	Path        string
}

type reply struct {
	Cycles       int `json:"cycles"`
	CyclesInTime int `json:"cycles_in_time"`
}

// contender is a connected lock library. Any failure ends the process.
type contender interface {
	// cycle locks, runs body and releases. It may give up waiting, with no body, once open is done.
	cycle(open context.Context, task int, key string, body func())
	close()
}

// noLock runs the body alone.
type noLock struct{}

func (noLock) cycle(_ context.Context, _ int, _ string, body func()) { body() }
func (noLock) close()                                                {}

func main() {
	// A service has a heap worth the name; with next to none, the collector would hardly rest.
	debug.SetGCPercent(1600)

	var peer contender
	var waits [][]float32
	replies := json.NewEncoder(os.Stdout)
	for requests := json.NewDecoder(os.Stdin); requests.More(); {
		var asked request
		var answer reply
		check(requests.Decode(&asked))
		switch asked.Request {
		case "connect":
			peer = connect(asked)
			openShop(asked)
		case "run":
			answer, waits = run(peer, asked)
		case "waits":
			bytes := must(binary.Append(nil, binary.LittleEndian, slices.Concat(waits...)))
			check(os.WriteFile(asked.Path, bytes, 0o600))
		case "finish":
			peer.close()
			closeShop()
		case "probe":
			answer.Cycles = int(resign(asked).Microseconds())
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
	case "no-lock":
		return noLock{}
	case "rueidislock":
		return connectRueidislock(asked)
	case "client-go":
		return connectKubernetes(asked)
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
