// Campaigns for a Lease with client-go's leaderelection, for the tests that dlock and it exclude each other.
//
// Usage: peer KUBECONFIG NAMESPACE. It prints "ready", and then takes lines:
//
//	campaign NAME   prints "leading" once it leads, and "stopped" when it has lost the Lease or resigned
//	resign          gives the Lease up
package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

func main() {
	config, err := clientcmd.BuildConfigFromFlags("", os.Args[1])
	if err != nil {
		panic(err)
	}
	client := coordination.NewForConfigOrDie(config)
	fmt.Println("ready")

	resign := func() {}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		verb, name, _ := strings.Cut(lines.Text(), " ")
		switch verb {
		case "campaign":
			ctx, cancel := context.WithCancel(context.Background())
			resign = cancel
			go campaign(ctx, &resourcelock.LeaseLock{
				LeaseMeta:  meta.ObjectMeta{Namespace: os.Args[2], Name: name},
				Client:     client,
				LockConfig: resourcelock.ResourceLockConfig{Identity: "client-go"},
			})
		case "resign":
			resign()
		default:
			panic("unknown command " + verb)
		}
	}
}

func campaign(ctx context.Context, lock resourcelock.Interface) {
	leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock:            lock,
		LeaseDuration:   5 * time.Second,
		RenewDeadline:   4 * time.Second,
		RetryPeriod:     400 * time.Millisecond,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { fmt.Println("leading") },
			OnStoppedLeading: func() { fmt.Println("stopped") },
		},
	})
}
