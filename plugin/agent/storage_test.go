package agent

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/gpu-affinity/gpu-affinity/plugin/allocation"
	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/checkpoint"
	"github.com/gpu-affinity/gpu-affinity/topology/presets"
)

func TestReconcileConfigWithUnwritableCheckpoint(t *testing.T) {
	testCases := []struct {
		name            string
		api             apis.API
		isAlreadySaved  bool
		expectedFailure bool
	}{
		{name: "DRA with an unsaved checkpoint", api: apis.APIDRA, expectedFailure: true},
		{name: "DRA with an unchanged checkpoint", api: apis.APIDRA, isAlreadySaved: true, expectedFailure: true},
		{name: "extended resources", api: apis.APIResources},
	}
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			config := Config{
				KubeletDirectory: t.TempDir(),
				Allocation:       allocation.Config{API: testCase.api},
				SharingNodes:     labels.Everything(),
			}
			nodeAgent := newAgent(config, fake.NewClientset())
			manager := allocation.NewManager(presets.NewMachine("t4-4"), config.Allocation)
			nodeAgent.manager.Store(manager)
			for condition := range conditionCount {
				nodeAgent.conditions.setResult(condition, nil)
			}
			directory := t.TempDir()
			store := &checkpoint.Store{Path: filepath.Join(directory, "ledger.json"), Manager: manager}
			reconciler := &configReconciler{agent: nodeAgent, checker: config.newChecker(nil), store: store}
			if testCase.isAlreadySaved {
				require.NoError(t, store.Save())
			}

			require.NoError(t, os.RemoveAll(directory))
			reconciler.reconcileConfig()
			if testCase.expectedFailure {
				assert.EqualError(t, nodeAgent.checkPodReadiness(),
					"cannot write the checkpoint "+store.Path+", so GPU pods cannot start: no such file or directory")
			} else {
				assert.NoError(t, nodeAgent.checkPodReadiness())
			}

			require.NoError(t, os.Mkdir(directory, 0o755))
			reconciler.reconcileConfig()
			assert.NoError(t, nodeAgent.checkPodReadiness())
			if !testCase.isAlreadySaved {
				assert.FileExists(t, store.Path)
			}
		})
	}
}
