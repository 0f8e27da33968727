package main

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// timer is a kernel timer that wakes its goroutine as a socket would. An idle runtime's own timers can
// be a whole millisecond late.
type timer struct {
	fd   int
	file *os.File
}

func newTimer() timer {
	fd := must(unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK))
	return timer{fd, os.NewFile(uintptr(fd), "timer")}
}

func (t timer) sleepUntil(due time.Time) {
	if left := time.Until(due); left > 0 {
		check(unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(left.Nanoseconds())}, nil))
		var expiries [8]byte
		must(t.file.Read(expiries[:]))
	}
}

type alarm struct {
	due  time.Time
	ring chan struct{}
}

var alarms = sync.OnceValue(func() chan<- alarm {
	queue := make(chan alarm, 1024)
	go func() {
		timer := newTimer()
		for next := range queue {
			timer.sleepUntil(next.due)
			close(next.ring)
		}
	}()
	return queue
})

// pause sleeps. All that sleep at once must do so for the same length.
func pause(length time.Duration) {
	ring := make(chan struct{})
	alarms() <- alarm{time.Now().Add(length), ring}
	<-ring
}
