package main

import (
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"syscall"
	"unsafe"
)

// touchPages writes to every page of a 32 MiB mapping and prints its line of /proc/self/numa_maps, which has
// the page count of each NUMA node. If args has a NUMA node ID, it first binds the mapping to that node.
func touchPages(args []string) {
	memory, err := syscall.Mmap(-1, 0, 32<<20, syscall.PROT_READ|syscall.PROT_WRITE,
		syscall.MAP_SHARED|syscall.MAP_ANON)
	exitOnError(err)
	if len(args) > 0 {
		nodeID, err := strconv.ParseUint(args[0], 10, 5)
		exitOnError(err)
		if err := bindMemory(memory, nodeID); err != nil {
			log.Fatalf("mbind to NUMA node %d failed: %v", nodeID, err)
		}
	}
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
	numaMaps, err := os.ReadFile("/proc/self/numa_maps")
	exitOnError(err)
	addressPrefix := fmt.Sprintf("%x ", uintptr(unsafe.Pointer(&memory[0])))
	for line := range strings.Lines(string(numaMaps)) {
		if strings.HasPrefix(line, addressPrefix) {
			fmt.Print(line)
		}
	}
}

// bindMemory restricts memory to one NUMA node with mbind(2), like numactl --membind.
func bindMemory(memory []byte, nodeID uint64) error {
	const (
		bindPolicy   = 2 // MPOL_BIND
		maskBitCount = 64
	)
	nodeMask := uint64(1) << nodeID
	_, _, errno := syscall.Syscall6(syscall.SYS_MBIND, uintptr(unsafe.Pointer(&memory[0])), uintptr(len(memory)),
		bindPolicy, uintptr(unsafe.Pointer(&nodeMask)), maskBitCount, 0)
	if errno != 0 {
		return errno
	}
	return nil
}
