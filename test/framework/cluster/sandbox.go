package cluster

import (
	"fmt"
	"os"

	"github.com/gpu-affinity/gpu-affinity/test/framework/programs"
	"github.com/gpu-affinity/gpu-affinity/test/framework/sandbox"
)

// EnterSandbox builds the artifacts and re-executes the program in a sandbox, in which Start works. It needs root.
func EnterSandbox() { EnterSandboxWith(programs.Selection{}) }

// EnterSandboxWith is EnterSandbox with a selection of programs.
func EnterSandboxWith(selection programs.Selection) {
	sandbox.Enter(func(directory string) error {
		if os.Getenv(ArtifactsVariable) != "" {
			return nil
		}
		if err := BuildArtifacts(directory, selection); err != nil {
			return err
		}
		return os.Setenv(ArtifactsVariable, directory)
	})
}

// RequireRoot prints how to get root and exits with status 1, unless the program runs as root.
func RequireRoot() {
	if os.Geteuid() == 0 {
		return
	}
	fmt.Fprintln(os.Stderr, `The test cluster needs root: run this command again under sudo env "PATH=$PATH".
To see a GPU selection without root: make build && bin/gpu-affinity place --machine dgx1-v100 --gpus 2`)
	os.Exit(1)
}
