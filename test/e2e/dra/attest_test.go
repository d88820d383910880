package dra

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpu-affinity/gpu-affinity/test/attest"
	"github.com/gpu-affinity/gpu-affinity/test/framework"
)

// attestSelector matches every object that attest.Run creates.
const attestSelector = "gpu-affinity.nri.io/attest"

func TestAttestPassesAndCleansUp(t *testing.T) {
	fixture := setUpTest(t)
	report, err := attest.Run(t.Context(), fixture.Client, attest.Options{Timeout: time.Minute})
	require.NoError(t, err)
	var table strings.Builder
	require.NoError(t, report.Print(&table))
	t.Log("\n" + table.String())
	require.Len(t, report.Results, 9)
	require.Equal(t, 9, report.Count(attest.Pass))
	assert.Regexp(t, `NVLink class: the node's slices satisfy it +`+nvlinkNode+",", table.String())
	assert.Regexp(t, `NIC class: the node's slices satisfy it +`+nicNode+",", table.String())
	assert.Contains(t, table.String(), "are simulated")
	fixture.assertAttestObjectsDeleted()
}

func TestAttestCleansUpAfterCancellation(t *testing.T) {
	fixture := setUpTest(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() {
		_, err := attest.Run(ctx, fixture.Client, attest.Options{})
		result <- err
	}()
	fixture.WaitUntil("attest.Run has created a pod", func(ctx context.Context) error {
		options := metav1.ListOptions{LabelSelector: attestSelector}
		pods, err := fixture.Client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, options)
		if err != nil {
			return err
		}
		return framework.CheckCondition(len(pods.Items) > 0, "no pod has the label %s", attestSelector)
	})
	cancel()
	require.ErrorIs(t, <-result, context.Canceled)
	fixture.assertAttestObjectsDeleted()
}

func (f draFixture) assertAttestObjectsDeleted() {
	f.Helper()
	assert.Empty(f, f.RunKubectl("", "get", "namespaces,deviceclasses", "-o", "name", "-l", attestSelector))
}
