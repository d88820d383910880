// Command toolbox is a static multi-call binary with the commands that test pods run.
// The base name of os.Args[0] selects the command. Under any other name it waits for SIGTERM or SIGINT.
package main

import (
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func main() {
	args := os.Args[1:]
	switch filepath.Base(os.Args[0]) {
	case "sleep":
		waitForSignal(time.After(parseSeconds(args[0])))
	case "ignore-sigterm":
		signal.Ignore(syscall.SIGTERM)
		time.Sleep(time.Hour)
	case "env":
		fmt.Println(strings.Join(os.Environ(), "\n"))
	case "cat":
		content, err := os.ReadFile(args[0])
		exitOnError(err)
		fmt.Print(string(content))
	case "touch-pages":
		touchPages(args)
	case "check-allocation":
		checkAllocation(args)
	default:
		waitForSignal(nil)
	}
}

// waitForSignal returns on SIGTERM, SIGINT or timeout. A nil timeout never expires.
func waitForSignal(timeout <-chan time.Time) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	select {
	case <-signals:
	case <-timeout:
	}
}

func parseSeconds(text string) time.Duration {
	seconds, err := strconv.ParseFloat(text, 64)
	exitOnError(err)
	return time.Duration(seconds * float64(time.Second))
}

func parseInt(text string) int {
	value, err := strconv.Atoi(text)
	exitOnError(err)
	return value
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
