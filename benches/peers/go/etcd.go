package main

import (
	"context"
	"sync"

	etcd "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
)

type etcdPeer struct {
	clients []*etcd.Client
	// One for each task, since two mutexes of one session and name do not exclude each other.
	sessions []*concurrency.Session
}

func connectEtcd(asked request) contender {
	peer := &etcdPeer{sessions: make([]*concurrency.Session, asked.Load.Tasks)}
	for range asked.Tuning.Connections {
		peer.clients = append(peer.clients, must(etcd.New(etcd.Config{Endpoints: asked.Endpoint.Addresses})))
	}
	peer.forEachTask(func(task int) {
		client := peer.clients[task%len(peer.clients)]
		peer.sessions[task] = must(concurrency.NewSession(client, concurrency.WithTTL(int(lease.Seconds()))))
	})
	return peer
}

func (p *etcdPeer) cycle(_ context.Context, task int, key string, body func()) {
	mutex := concurrency.NewMutex(p.sessions[task%len(p.sessions)], key)
	check(mutex.Lock(context.Background()))
	body()
	check(mutex.Unlock(context.Background()))
}

func (p *etcdPeer) close() {
	p.forEachTask(func(task int) { check(p.sessions[task].Close()) })
	for _, client := range p.clients {
		check(client.Close())
	}
}

func (p *etcdPeer) forEachTask(do func(task int)) {
	var all sync.WaitGroup
	for task := range p.sessions {
		all.Go(func() { do(task) })
	}
	all.Wait()
}
