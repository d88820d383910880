package render_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"

	"github.com/gpu-affinity/gpu-affinity/tools/internal/render"
	"github.com/gpu-affinity/gpu-affinity/topology"
	"github.com/gpu-affinity/gpu-affinity/topology/gpualloc/gpualloctest"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

func TestFormatTreeColorAddsOnlyEscapeSequences(t *testing.T) {
	machine := presets.NewMachine("dgx1-v100")
	machine.GPUs[7].Fault = "Xid 79"
	options := render.Options{SelectedGPUs: topology.NewGPUSet(1, 2), AllocatedGPUs: topology.NewGPUSet(0)}
	plain := render.FormatTree(machine, options)
	options.UseColor = true
	colored := render.FormatTree(machine, options)

	assert.Contains(t, plain, "✗ unhealthy")
	assert.Contains(t, colored, "\x1b[1;32mGPU1")
	assert.Equal(t, plain, regexp.MustCompile("\x1b\\[[0-9;]+m").ReplaceAllString(colored, ""))
}

func TestFormatTreeListsEachDeviceOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for gpuCount := 1; gpuCount <= topology.MaxGPUCount; gpuCount += 3 {
		machine := gpualloctest.GenerateMachine(random, gpuCount)
		t.Run(fmt.Sprintf("%d GPUs", gpuCount), func(t *testing.T) {
			// The added space delimits a name at the end of a line.
			tree := strings.ReplaceAll(render.FormatTree(machine, render.Options{}), "\n", " \n")
			for gpuIndex := range machine.GPUs {
				assert.Equal(t, 1, strings.Count(tree, fmt.Sprintf(" GPU%d ", gpuIndex)))
			}
			for _, nic := range machine.NICs {
				assert.Equal(t, 1, strings.Count(tree, " "+nic.Name+" "))
			}
		})
	}
}

func TestFormatTreePresetsFitIn80Columns(t *testing.T) {
	options := render.Options{IsSimulated: true, SelectedGPUs: topology.NewGPUSet(0)}
	for _, name := range presets.ListNames() {
		t.Run(name, func(t *testing.T) {
			for line := range strings.Lines(render.FormatTree(presets.NewMachine(name), options)) {
				assert.LessOrEqual(t, utf8.RuneCountInString(line), 80, line)
			}
		})
	}
}
