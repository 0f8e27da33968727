package main

import (
	"context"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

type rueidisPeer struct {
	lockers []rueidislock.Locker
}

func connectRueidislock(asked request) contender {
	peer := &rueidisPeer{}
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

func (p *rueidisPeer) cycle(_ context.Context, task int, key string, body func()) {
	_, release, err := p.lockers[task%len(p.lockers)].WithContext(context.Background(), key)
	check(err)
	body()
	release()
}

func (p *rueidisPeer) close() {
	for _, locker := range p.lockers {
		locker.Close()
	}
}
