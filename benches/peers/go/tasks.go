package main

import (
	"context"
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

const (
	freshKeysPerTask = 100_000_000
	// After the last arrival, as in every worker.
	aftermath = 10 * time.Millisecond
)

// run drives a load's tasks, and returns each one's waits in microseconds.
func run(peer contender, asked request) (reply, [][]float32) {
	end := time.Now().Add(time.Duration(asked.Millis) * time.Millisecond)
	ledger := mapLedger(asked.Ledger)
	defer syscall.Munmap(ledger)
	if len(asked.Arrivals) > 0 {
		return reply{Cycles: len(asked.Arrivals)}, [][]float32{arrive(peer, &asked, ledger)}
	}
	open, cancel := context.WithDeadline(context.Background(), end)
	defer cancel()

	waits := make([][]float32, asked.Load.Tasks)
	inTime := make([]int, asked.Load.Tasks)
	var tasks sync.WaitGroup
	for task := range waits {
		tasks.Go(func() {
			for now := time.Now(); now.Before(end); {
				key := chooseKey(&asked, task, len(waits[task]))
				peer.cycle(open, task, asked.Prefix+strconv.Itoa(key), func() {
					waits[task] = append(waits[task], float32(time.Since(now))/1e3)
					work(&asked, ledger, key)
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

// arrive starts each call at its time, and returns the microseconds from then to its end.
func arrive(peer contender, asked *request, ledger []byte) []float32 {
	took := make([]float32, len(asked.Arrivals))
	timer, start := newTimer(), time.Now()
	defer timer.file.Close()
	var calls sync.WaitGroup
	for call, micros := range asked.Arrivals {
		due := start.Add(time.Duration(micros) * time.Microsecond)
		timer.sleepUntil(due)
		calls.Go(func() {
			key := chooseKey(asked, call, 0)
			peer.cycle(context.Background(), call, asked.Prefix+strconv.Itoa(key), func() { work(asked, ledger, key) })
			took[call] = float32(time.Since(due)) / 1e3
		})
	}
	calls.Wait()
	time.Sleep(aftermath)
	return took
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
func work(asked *request, ledger []byte, key int) {
	if asked.Load.Keys != "fresh" {
		counter := ledger[key*8:]
		defer binary.NativeEndian.PutUint64(counter, binary.NativeEndian.Uint64(counter)+1)
	}
	switch asked.Load.Body {
	case "brief":
		pause(100 * time.Microsecond)
	case "pause":
		pause(time.Millisecond)
	case "sale":
		sell()
	}
}

func mapLedger(path string) []byte {
	file := must(os.OpenFile(path, os.O_RDWR, 0))
	defer file.Close()
	size := int(must(file.Stat()).Size())
	return must(syscall.Mmap(int(file.Fd()), 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED))
}
