package main

import (
	"context"
	"log"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"
)

// The settings of Kubernetes' own controllers.
const (
	usualLease    = 15 * time.Second
	usualDeadline = 10 * time.Second
	usualRetry    = 2 * time.Second
)

// kubernetesPeer takes a lock by winning an election, and releases it by resigning.
type kubernetesPeer struct {
	leases    coordination.LeasesGetter
	namespace string
	retry     time.Duration
}

func connectKubernetes(asked request) contender {
	retry := usualRetry
	if asked.Tuning.RetryMs > 0 {
		retry = time.Duration(asked.Tuning.RetryMs) * time.Millisecond
	}
	return newKubernetesPeer(asked, retry)
}

func newKubernetesPeer(asked request, retry time.Duration) *kubernetesPeer {
	klog.SetLogger(logr.Discard())
	login := clientcmd.NewDefaultClientConfig(*must(clientcmd.LoadFromFile(asked.Endpoint.Settings.Kubeconfig)), nil)
	config := must(login.ClientConfig())
	// Its own limit of 5 requests a second would be all that is measured.
	config.QPS = -1
	config.ContentType = "application/vnd.kubernetes.protobuf"
	namespace, _, err := login.Namespace()
	check(err)
	return &kubernetesPeer{must(coordination.NewForConfig(config)), namespace, retry}
}

func (p *kubernetesPeer) cycle(open context.Context, _ int, key string, body func()) {
	campaign, resign := context.WithCancel(context.Background())
	// Either the body runs to its end, or the campaign is given up before it starts.
	var first sync.Once
	defer context.AfterFunc(open, func() { first.Do(resign) })()
	leaderelection.RunOrDie(campaign, leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  meta.ObjectMeta{Namespace: p.namespace, Name: strings.ReplaceAll(key, ":", "-")},
			Client:     p.leases,
			LockConfig: resourcelock.ResourceLockConfig{Identity: strconv.FormatUint(rand.Uint64(), 16)},
		},
		LeaseDuration:   usualLease,
		RenewDeadline:   usualDeadline,
		RetryPeriod:     p.retry,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) {
				first.Do(body)
				resign()
			},
			OnStoppedLeading: func() {},
		},
	})
}

func (p *kubernetesPeer) close() {}

// resign returns the median time from a leader's resignation until another candidate leads.
func resign(asked request) time.Duration {
	first, second := newKubernetesPeer(asked, usualRetry), newKubernetesPeer(asked, usualRetry)
	gaps := make([]time.Duration, len(asked.AfterMillis))
	var candidates sync.WaitGroup
	for number, millis := range asked.AfterMillis {
		key := asked.Prefix + strconv.Itoa(number)
		resigned := make(chan time.Time, 1)
		succeed := func() {
			select {
			case when := <-resigned:
				gaps[number] = time.Since(when)
			default:
				log.Fatal("two led at once")
			}
		}
		lead := func() {
			candidates.Go(func() { second.cycle(context.Background(), 0, key, succeed) })
			time.Sleep(time.Duration(millis) * time.Millisecond)
			resigned <- time.Now()
		}
		candidates.Go(func() { first.cycle(context.Background(), 0, key, lead) })
	}
	candidates.Wait()
	slices.Sort(gaps)
	return gaps[len(gaps)/2]
}
