package main

import (
	"encoding/binary"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"
)

const freshKeysPerTask = 100_000_000

// run drives a load's tasks, and returns each one's waits in microseconds.
func run(peer contender, asked request) (reply, [][]float32) {
	end := time.Now().Add(time.Duration(asked.Millis) * time.Millisecond)
	ledger := mapLedger(asked.Ledger)
	defer syscall.Munmap(ledger)

	waits := make([][]float32, asked.Load.Tasks)
	inTime := make([]int, asked.Load.Tasks)
	var tasks sync.WaitGroup
	for task := range waits {
		tasks.Go(func() {
			for now := time.Now(); now.Before(end); {
				key := chooseKey(&asked, task, len(waits[task]))
				peer.cycle(task, asked.Prefix+strconv.Itoa(key), func() {
					waits[task] = append(waits[task], float32(time.Since(now))/1e3)
					work(peer, &asked, ledger, key)
				})
				if now = time.Now(); now.Before(end) {
					inTime[task]++
				}
			}
		})
	}
	tasks.Wait()

	var total reply
	for task := range waits {
		total.Cycles += len(waits[task])
		total.CyclesInTime += inTime[task]
	}
	return total, waits
}

func chooseKey(asked *request, task, cycle int) int {
	switch count := asked.Load.KeyCount; asked.Load.Keys {
	case "fresh":
		return (asked.FirstTask+task)*freshKeysPerTask + cycle
	case "one":
		return 0
	case "skewed":
		return min(int(math.Pow(float64(count+1), rand.Float64())), count) - 1
	}
	log.Fatalf("no Go peer locks %q keys", asked.Load.Keys)
	return 0
}

// work is the body. It loses an update of the key's counter if it overlaps another holder.
func work(peer contender, asked *request, ledger []byte, key int) {
	if asked.Load.Keys != "fresh" {
		counter := ledger[key*8:]
		defer binary.NativeEndian.PutUint64(counter, binary.NativeEndian.Uint64(counter)+1)
	}
	switch asked.Load.Body {
	case "pause":
		pause()
	case "sale":
		peer.sell()
	}
}

func mapLedger(path string) []byte {
	file := must(os.OpenFile(path, os.O_RDWR, 0))
	defer file.Close()
	size := int(must(file.Stat()).Size())
	return must(syscall.Mmap(int(file.Fd()), 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED))
}

type alarm struct {
	due  time.Time
	ring chan struct{}
}

var alarms = sync.OnceValue(func() chan<- alarm {
	queue := make(chan alarm, 1024)
	go func() {
		for next := range queue {
			for left := time.Until(next.due); left > 0; left = time.Until(next.due) {
				span := syscall.NsecToTimespec(left.Nanoseconds())
				// An interrupted sleep is taken up again by the loop.
				_ = syscall.Nanosleep(&span, nil)
			}
			close(next.ring)
		}
	}()
	return queue
})

// pause sleeps for 1 ms. An idle runtime's own timers can be a whole millisecond late.
func pause() {
	ring := make(chan struct{})
	alarms() <- alarm{time.Now().Add(time.Millisecond), ring}
	<-ring
}
