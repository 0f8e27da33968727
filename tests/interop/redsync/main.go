// A go-redsync service for dlock to share locks with. Its arguments are the addresses of its servers.
//
// It prints "ready", then answers each line of its input with one line.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	goredislib "github.com/redis/go-redis/v9"
)

func main() {
	var pools []redis.Pool
	for _, address := range os.Args[1:] {
		pools = append(pools, goredis.NewPool(goredislib.NewClient(&goredislib.Options{Addr: address})))
	}
	locks := redsync.New(pools...)
	mutexes := map[string]*redsync.Mutex{}

	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		words := strings.Fields(input.Text())
		name := words[1]
		if mutexes[name] == nil {
			mutexes[name] = locks.NewMutex(name, redsync.WithExpiry(time.Minute),
				redsync.WithTries(10000), redsync.WithRetryDelay(3*time.Millisecond))
		}
		fmt.Println(answer(mutexes[name], words))
	}
}

func answer(mutex *redsync.Mutex, words []string) any {
	switch words[0] {
	case "lock":
		check(mutex.Lock())
	case "unlock":
		unlock(mutex)
	case "try-lock":
		err := mutex.TryLock()
		if taken := new(redsync.ErrTaken); errors.As(err, &taken) {
			return false
		}
		check(err)
		return true
	case "count":
		count(mutex, words[2], must(strconv.Atoi(words[3])))
	default:
		log.Fatalf("unknown command %q", words[0])
	}
	return "done"
}

// count adds to the number in a file, slowly enough that a second holder would lose an update.
func count(mutex *redsync.Mutex, counter string, times int) {
	for range times {
		check(mutex.Lock())
		value := must(strconv.Atoi(string(must(os.ReadFile(counter)))))
		time.Sleep(time.Millisecond)
		check(os.WriteFile(counter, []byte(strconv.Itoa(value+1)), 0o600))
		unlock(mutex)
		time.Sleep(time.Millisecond)
	}
}

func unlock(mutex *redsync.Mutex) {
	if held, err := mutex.Unlock(); !held {
		log.Fatalf("the lock was gone at its release: %v", err)
	}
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
