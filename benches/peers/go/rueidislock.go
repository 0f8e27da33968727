package main

import (
	"context"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

type rueidisPeer struct {
	lockers   []rueidislock.Locker
	contended bool
}

func connectRueidislock(asked request) contender {
	peer := &rueidisPeer{contended: asked.Load.Keys != "fresh"}
	for range asked.Tuning.Connections {
		// One key for each lock and no notices of its own writes, as its manual advises for one server.
		peer.lockers = append(peer.lockers, must(rueidislock.NewLocker(rueidislock.LockerOption{
			ClientOption:   rueidis.ClientOption{InitAddress: asked.Endpoint.Addresses, ForceSingleClient: true},
			KeyMajority:    1,
			NoLoopTracking: true,
			KeyValidity:    lease,
			// Under load, its default of 20 ms would end requests that are only queued.
			TryNextAfter: lease,
		})))
	}
	return peer
}

func (p *rueidisPeer) cycle(open context.Context, task int, key string, body func()) {
	wait, isInTime := context.Background(), func() bool { return true }
	if p.contended {
		// A waiter can sleep through its key's release, so the wait ends with the run.
		var giveUp context.CancelFunc
		wait, giveUp = context.WithCancel(wait)
		defer giveUp()
		isInTime = context.AfterFunc(open, giveUp)
	}
	_, release, err := p.lockers[task%len(p.lockers)].WithContext(wait, key)
	if isInTime() {
		check(err)
		body()
	}
	if err == nil {
		release()
	}
}

func (p *rueidisPeer) close() {
	for _, locker := range p.lockers {
		locker.Close()
	}
}
