package main

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gpu-affinity/gpu-affinity/tools/internal/ocihook"
	"github.com/gpu-affinity/gpu-affinity/topology/discovery"
)

func newLimitMemoryCommand() *cobra.Command {
	command := &cobra.Command{
		Use:    "limit-memory MIB UUID...",
		Short:  "Set the GPU memory limit of a container's cgroup (run by the OCI runtime as a hook)",
		Args:   cobra.MinimumNArgs(2),
		Hidden: true,
	}
	driverRoot := command.Flags().String("driver-root", "/", "root directory of the NVIDIA driver")
	command.RunE = func(command *cobra.Command, args []string) error {
		memoryMiB, err := strconv.ParseUint(args[0], 10, 32)
		if err != nil {
			return fmt.Errorf("parse argument MIB: %w", err)
		}
		gpuUUIDs := args[1:]
		driver, err := discovery.OpenInstalled(*driverRoot)
		if err != nil {
			return fmt.Errorf("cannot limit GPU memory: %w", err)
		}
		defer driver.Close()
		cgroupDirectory, err := ocihook.FindContainerCgroup(command.InOrStdin(), "/proc")
		if err != nil {
			return fmt.Errorf("cannot limit GPU memory: %w", err)
		}
		return driver.LimitMemory(cgroupDirectory, gpuUUIDs, memoryMiB)
	}
	return command
}
