package agent

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/gpu-affinity/gpu-affinity/plugin/preflight"
)

const readinessRequestTimeout = 5 * time.Second

// RunChecks runs the checks of the doctor command: those that the agent requires, and some advisory ones.
func (c HostConfig) RunChecks(ctx context.Context) ([]preflight.CheckResult, error) {
	runtimeClient, err := c.newRuntimeClient()
	if err != nil {
		return nil, err
	}
	defer runtimeClient.Close()
	checker := c.newChecker(runtimeClient)
	results := checker.CheckRuntime(ctx)
	// CheckRuntime returns a single result if containerd is unreachable.
	if len(results) > 1 {
		results = append(results, checker.CheckDefaultValidator(ctx))
		results = append(results, checker.CheckDefaultRuntime(ctx))
	}
	results = append(results, c.checkDriver())
	results = append(results, checker.CheckCPUManager())
	results = append(results, checker.CheckConflictingAllocators())
	results = append(results, c.checkAgent(ctx))
	return results, nil
}

func (c HostConfig) checkDriver() preflight.CheckResult {
	summary, err := c.summarizeHardware()
	if err != nil {
		return preflight.CheckResult{Name: "driver", Message: "the GPUs cannot be allocated", Remediation: err.Error()}
	}
	return preflight.CheckResult{Name: "driver", Message: summary}
}

// summarizeHardware returns the GPU and NIC counts and the unhealthy GPUs.
// It fails if the machine cannot be read, or if the driver cannot generate a CDI spec.
func (c HostConfig) summarizeHardware() (string, error) {
	source, err := c.openSource()
	if err != nil {
		return "", err
	}
	defer source.Close()
	machine, err := source.ReadMachine()
	if err != nil {
		return "", err
	}
	summary := fmt.Sprintf("%d GPUs and %d RDMA NICs", len(machine.GPUs), len(machine.NICs))
	for gpuIndex := range (machine.AllGPUs() &^ machine.HealthyGPUs()).All() {
		summary += fmt.Sprintf("; GPU %d is unhealthy (%s)", gpuIndex, machine.GPUs[gpuIndex].Fault)
	}
	if machine.Simulated {
		return "none: simulating " + summary, nil
	}
	if _, err := source.GenerateSpec(machine); err != nil {
		return "", err
	}
	if source.CheckMemoryLimitSupport() == nil {
		summary += "; GPU memory limits are supported"
	}
	return summary, nil
}

// checkAgent queries /readyz of the running agent, whose readiness also depends on its configuration
// and the node's pods. The check is skipped if no agent responds.
func (c HostConfig) checkAgent(ctx context.Context) preflight.CheckResult {
	ctx, cancel := context.WithTimeout(ctx, readinessRequestTimeout)
	defer cancel()
	skipped := preflight.CheckResult{Name: "agent", Message: "no agent responds at " + c.ListenAddress, Skipped: true}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+c.ListenAddress+"/readyz", nil)
	if err != nil {
		return skipped
	}
	// Unlike http.DefaultTransport, a zero Transport ignores HTTP_PROXY.
	transport := &http.Transport{}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return skipped
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return preflight.CheckResult{Name: "agent", Message: "ready"}
	}
	body, _ := io.ReadAll(response.Body) // Without a body, the HTTP status is reported.
	return preflight.CheckResult{
		Name:        "agent",
		Message:     "not ready",
		Remediation: cmp.Or(strings.TrimSpace(string(body)), response.Status),
	}
}
