// Package framework provides the fixtures of the end-to-end tests. Each test gets its own namespace, whose pods are
// deleted before the next test starts.
package framework

import (
	"log"
	"os"
	"testing"

	"github.com/gpu-affinity/gpu-affinity/test/framework/cluster"
)

// Suite is the cluster that the tests of one package share.
type Suite struct {
	*cluster.Cluster
	// baseValues are the chart values of every test in the package, in the format of helm's --set.
	baseValues []string
	// installedValues are the values of the installed release, or nil after InvalidateChartValues.
	installedValues []string
}

// Run starts the cluster, installs the chart with values, runs the tests and exits the process.
// Without root, it starts no cluster, and NewFixture skips each test.
func (s *Suite) Run(m *testing.M, options cluster.Options, values ...string) {
	if os.Geteuid() == 0 {
		s.startCluster(options, values)
	}
	os.Exit(m.Run())
}

func (s *Suite) startCluster(options cluster.Options, values []string) {
	cluster.EnterSandbox()
	var err error
	s.Cluster, err = cluster.Start(options)
	if err != nil {
		log.Fatalf("start the cluster: %v", err)
	}
	if err := s.InstallChart(values...); err != nil {
		log.Fatalf("install the chart with values %q: %v", values, err)
	}
	s.baseValues = values
	s.installedValues = values
}
