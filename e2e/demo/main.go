// Command demo shows the built hyperccm at work, against real API servers on
// loopback. Each step waits for its outcome, so the demo fails if hyperccm does.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	keep := flag.Bool("keep", false, "keep everything running afterwards, and print the kubeconfigs")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// A closed pipe, as after `| head`, must not end the demo before its cleanup.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	s := &stage{ctx: ctx}
	finished := false
	s.run(func() {
		perform(s, *keep)
		finished = true
	})
	stop()
	fmt.Println("\nEverything is stopped and removed.")
	if s.failed || !finished {
		os.Exit(1)
	}
}
