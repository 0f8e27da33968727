// A service on etcd's concurrency package for dlock to share locks with. Its argument is etcd's address.
//
// It prints "ready", then answers each line of its input with one line.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	etcd "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
)

func main() {
	client := must(etcd.New(etcd.Config{Endpoints: os.Args[1:]}))
	session := must(concurrency.NewSession(client))
	mutexes := map[string]*concurrency.Mutex{}

	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		words := strings.Fields(input.Text())
		name := words[1]
		if mutexes[name] == nil {
			mutexes[name] = concurrency.NewMutex(session, name)
		}
		fmt.Println(answer(mutexes[name], words))
	}
}

func answer(mutex *concurrency.Mutex, words []string) string {
	ctx := context.Background()
	switch words[0] {
	case "lock":
		check(mutex.Lock(ctx))
	case "try":
		err := mutex.TryLock(ctx)
		if errors.Is(err, concurrency.ErrLocked) {
			return "busy"
		}
		check(err)
	case "unlock":
		check(mutex.Unlock(ctx))
	case "count": // count NAME TIMES FILE
		file := strings.Join(words[3:], " ")
		for range must(strconv.Atoi(words[2])) {
			check(mutex.Lock(ctx))
			count := must(strconv.Atoi(string(must(os.ReadFile(file)))))
			check(os.WriteFile(file, []byte(strconv.Itoa(count+1)), 0o600))
			check(mutex.Unlock(ctx))
		}
	default:
		log.Fatal("unknown command ", words[0])
	}
	return "ok"
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
