package main

import (
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpu-affinity/gpu-affinity/plugin/agent"
	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/tools/internal/cli"
	"github.com/gpu-affinity/gpu-affinity/topology"
)

const topologyFeatureGate = "GPUTopology"

// agentFlags has the flag values of the agent command before validation.
type agentFlags struct {
	host                 agent.HostConfig
	api                  string
	sharing              string
	sharingNodeSelector  string
	reservedCPUs         string
	pinCPUs              bool
	featureGates         map[string]string
	serveNvidiaGPU       bool
	nicPatterns          []string
	monitoringNamespaces []string
}

func newAgentCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "agent",
		Short: "Advertise and allocate this node's GPUs (run by the DaemonSet)",
		Args:  cobra.NoArgs,
	}
	flags := addAgentFlags(command)
	clusterFlags := cli.AddClusterFlags(command)
	logLevel := command.Flags().String("log-level", "info", "minimum level of log messages: "+logLevelNames)
	command.RunE = func(command *cobra.Command, _ []string) error {
		loggingErr := configureLogging(logrus.StandardLogger(), *logLevel)
		config, configErr := flags.parseConfig()
		if err := errors.Join(loggingErr, configErr); err != nil {
			return err
		}
		client, err := clusterFlags.NewClient()
		if err != nil {
			return err
		}
		return agent.Run(command.Context(), config, client)
	}
	return command
}

func addAgentFlags(command *cobra.Command) *agentFlags {
	values := &agentFlags{}
	addHostFlags(command, &values.host)
	flags := command.Flags()
	flags.StringVar(&values.api, "api", "resources",
		"advertise GPUs as 'resources' or through 'dra'; the node's api label overrides this flag")
	flags.StringVar(&values.sharing, "sharing", "off", "GPU sharing mode: off, trusted or enforced")
	flags.StringVar(&values.sharingNodeSelector, "sharing-nodes", "",
		"label selector of the nodes that --sharing applies to (default: all)")
	flags.StringVar(&values.reservedCPUs, "reserved-cpus", "",
		"CPUs that no container is pinned to, such as 0-1,64-65")
	flags.BoolVar(&values.pinCPUs, "pin-cpus", true, "pin containers that set a topology mode")
	flags.StringToStringVar(&values.featureGates, "feature-gates", nil,
		"GPUTopology=false disables publishing and using the link topology")
	flags.BoolVar(&values.serveNvidiaGPU, "serve-nvidia-gpu", false, "also advertise and allocate nvidia.com/gpu")
	flags.StringSliceVar(&values.nicPatterns, "nics", nil,
		"RDMA NICs that may be injected, as names or patterns such as mlx5_*")
	flags.StringSliceVar(&values.monitoringNamespaces, "monitoring-namespaces", nil,
		"namespaces in which NVIDIA_VISIBLE_DEVICES is not overridden")
	return values
}

// parseConfig converts the flags to the agent's configuration. The error lists every invalid flag.
func (f *agentFlags) parseConfig() (agent.Config, error) {
	var flagErrors cli.FlagErrors
	reservedCPUs, err := topology.ParseCPUs(strings.Join(strings.Fields(f.reservedCPUs), ""))
	flagErrors.Add("reserved-cpus", err)
	api, err := apis.ParseAPI(f.api)
	flagErrors.Add("api", err)
	sharing, err := apis.ParseSharing(f.sharing)
	flagErrors.Add("sharing", err)
	sharingNodes, err := labels.Parse(f.sharingNodeSelector)
	flagErrors.Add("sharing-nodes", err)
	useTopology, err := parseTopologyFeatureGate(f.featureGates)
	flagErrors.Add("feature-gates", err)
	var nicPatterns []string
	for _, pattern := range f.nicPatterns {
		_, err := path.Match(pattern, "") // Only validates the syntax of the pattern.
		flagErrors.Add("nics", err)
		nicPatterns = append(nicPatterns, strings.TrimSpace(pattern))
	}
	if f.host.NodeName == "" {
		flagErrors.Add("node", errors.New("the name of this node is required"))
	}
	if err := flagErrors.Join(); err != nil {
		return agent.Config{}, err
	}
	return agent.Config{
		HostConfig: f.host,
		Allocation: allocation.Config{
			API:             api,
			Sharing:         sharing,
			PinningDisabled: !f.pinCPUs,
			ReservedCPUs:    reservedCPUs.CPUSet,
		},
		SharingNodes:         sharingNodes,
		ServeNvidiaGPU:       f.serveNvidiaGPU,
		UseTopology:          useTopology,
		NICPatterns:          nicPatterns,
		MonitoringNamespaces: f.monitoringNamespaces,
	}, nil
}

// parseTopologyFeatureGate returns the value of the GPUTopology feature gate, which defaults to true.
func parseTopologyFeatureGate(featureGates map[string]string) (bool, error) {
	isEnabled := true
	for name, value := range featureGates {
		if !strings.EqualFold(strings.TrimSpace(name), topologyFeatureGate) {
			return false, fmt.Errorf("unknown feature gate %q: the only one is %s", name, topologyFeatureGate)
		}
		parsedValue, err := strconv.ParseBool(strings.TrimSpace(value))
		if err != nil {
			return false, fmt.Errorf("invalid value %q for %s: use true or false", value, topologyFeatureGate)
		}
		isEnabled = parsedValue
	}
	return isEnabled, nil
}
