package nri

import (
	"context"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
)

// ConnectWithoutFailurePolicy simulates Connect on a runtime that ignores failure policies.
func (p *Plugin) ConnectWithoutFailurePolicy(ctx context.Context, socketPath string) (<-chan struct{}, error) {
	connection, err := newConnection(socketPath, apis.PluginName, p)
	if err != nil {
		return nil, err
	}
	return connection.start(ctx)
}

// ConnectValidatorToLegacyRuntime simulates ConnectValidator on a runtime older than minFailurePolicyVersion.
func ConnectValidatorToLegacyRuntime(ctx context.Context, socketPath string) (<-chan struct{}, error) {
	validator := &adjustmentValidator{getRuntimeNRIVersion: func() string { return "v0.10.0" }}
	connection, err := newConnection(socketPath, apis.ValidatorPluginName, validator)
	if err != nil {
		return nil, err
	}
	return connection.start(ctx)
}
