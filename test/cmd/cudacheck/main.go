// Command cudacheck verifies that CUDA works in a container, using only the injected libcuda.
// On each device it creates a context, allocates memory, writes random bytes and reads them back.
// It exits with status 1 if any step fails.
package main

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
)

const bufferMiB = 64

func main() {
	log.SetFlags(0)
	if err := checkDevices(); err != nil {
		log.Fatal("cudacheck: ", err)
	}
}

func checkDevices() error {
	deviceCount, err := initializeDriver()
	if err != nil {
		return err
	}
	if deviceCount == 0 {
		return errors.New("the CUDA driver reports no device")
	}
	for index := range deviceCount {
		if err := checkDevice(index); err != nil {
			return fmt.Errorf("CUDA device %d: %w", index, err)
		}
	}
	return nil
}

func checkDevice(index int) error {
	model, uuid, err := identifyDevice(index)
	if err != nil {
		return err
	}
	expected := make([]byte, bufferMiB<<20)
	rand.Read(expected)
	actual, err := copyThroughDevice(index, expected)
	if err != nil {
		return err
	}
	if !bytes.Equal(expected, actual) {
		return errors.New("the bytes read from device memory differ from the bytes written")
	}
	fmt.Printf("CUDA device %d: %s (%s): created a context, wrote %d MiB and read the same bytes back\n",
		index, model, uuid, bufferMiB)
	return nil
}
