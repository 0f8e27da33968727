package main

import (
	"context"
	"log"
	"math"
	"math/bits"
	"math/rand/v2"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis"
	goredispool "github.com/go-redsync/redsync/v4/redis/goredis/v9"
	rueidispool "github.com/go-redsync/redsync/v4/redis/rueidis"
	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidiscompat"
)

const lease = 30 * time.Second

type redsyncPeer struct {
	locks   *redsync.Redsync
	options []redsync.Option
	closers []func()
}

func connectRedsync(asked request) contender {
	peer := &redsyncPeer{}
	var pools []redis.Pool
	for _, address := range asked.Endpoint.Addresses {
		pools = append(pools, peer.openPool(address, asked.Tuning.Variant, asked.Tuning.Connections))
	}
	retry := time.Duration(asked.Tuning.RetryMs) * time.Millisecond
	peer.locks = redsync.New(pools...)
	peer.options = []redsync.Option{
		redsync.WithExpiry(lease),
		redsync.WithTries(math.MaxInt32),
		redsync.WithRetryDelayFunc(func(int) time.Duration { return rand.N(retry + 1) }),
	}
	return peer
}

func (p *redsyncPeer) openPool(address, driver string, connections int) redis.Pool {
	if driver == "go-redis" {
		client := goredis.NewClient(&goredis.Options{Addr: address, PoolSize: connections})
		p.closers = append(p.closers, func() { check(client.Close()) })
		return goredispool.NewPool(client)
	}
	// It takes the logarithm of the number of connections, with -1 for a single one.
	multiplex := bits.Len(uint(connections)) - 1
	if multiplex == 0 {
		multiplex = -1
	}
	client := must(rueidis.NewClient(rueidis.ClientOption{
		InitAddress:       []string{address},
		ForceSingleClient: true,
		DisableCache:      true,
		PipelineMultiplex: multiplex,
	}))
	p.closers = append(p.closers, client.Close)
	return rueidispool.NewPool(rueidiscompat.NewAdapter(client))
}

func (p *redsyncPeer) cycle(_ context.Context, _ int, key string, body func()) {
	mutex := p.locks.NewMutex(key, p.options...)
	check(mutex.Lock())
	body()
	if !must(mutex.Unlock()) {
		log.Fatal("the lock was lost")
	}
}

func (p *redsyncPeer) close() {
	for _, closer := range p.closers {
		closer()
	}
}
