package nvidia

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/NVIDIA/nvidia-container-toolkit/pkg/nvcdi/transform/root"
	securejoin "github.com/cyphar/filepath-securejoin"
	specs "tags.cncf.io/container-device-interface/specs-go"
)

// DriverPaths locates the NVIDIA driver and the NVIDIA Container Toolkit.
type DriverPaths struct {
	// HostRoot is the mount point of the host's root file system in this process. An empty value means "/".
	HostRoot string
	// DriverRoot is the host path of the driver installation's root directory.
	DriverRoot string
	// HookPath is the host path of the nvidia-cdi-hook executable.
	HookPath string
}

// ResolveDriverRoot returns the path of DriverRoot in this process, with symbolic links resolved inside HostRoot.
// If resolution fails, as with a symbolic link loop, it returns the unresolved path; GenerateSpec reports the error.
func (p DriverPaths) ResolveDriverRoot() string {
	driverRoot, err := p.resolveHostPath(p.DriverRoot)
	if err != nil {
		return filepath.Join(p.HostRoot, filepath.Join("/", p.DriverRoot))
	}
	return driverRoot
}

// resolveHostPath returns the path of hostPath in this process, with symbolic links resolved as if HostRoot were "/".
// The path does not have to exist. The kernel would resolve an absolute link such as /var/run -> /run outside
// HostRoot, and nvcdi cannot strip a root that contains links from the paths that it has resolved.
func (p DriverPaths) resolveHostPath(hostPath string) (string, error) {
	// SecureJoin rejects a root with ".." components. Abs removes them, but maps "" to the working directory.
	hostRoot, err := filepath.Abs(cmp.Or(p.HostRoot, "/"))
	if err != nil {
		return "", fmt.Errorf("resolving host root %s: %w", p.HostRoot, err)
	}
	resolved, err := securejoin.SecureJoin(hostRoot, hostPath)
	if err != nil {
		return "", fmt.Errorf("resolving host path %s under %s: %w", hostPath, hostRoot, err)
	}
	return resolved, nil
}

// checkHostPathExists returns an error if hostPath cannot be resolved or does not exist on the host.
func (p DriverPaths) checkHostPathExists(hostPath string) error {
	resolved, err := p.resolveHostPath(hostPath)
	if err != nil {
		return err
	}
	_, err = os.Stat(resolved)
	return err
}

// convertToHostPaths rewrites the paths in spec from paths in this process to host paths. In this process,
// hostRoot is the host's root directory, and devRoot is the parent of the "dev" directory with the GPU device nodes.
func convertToHostPaths(spec *specs.Spec, hostRoot, devRoot string) error {
	// The transformer matches string prefixes: without the trailing slash, /host would also match /hosted.
	prefix := strings.TrimSuffix(hostRoot, "/") + "/"
	if err := root.New(root.WithRoot(prefix), root.WithTargetRoot("/")).Transform(spec); err != nil {
		return fmt.Errorf("removing the prefix %s from the paths of the CDI spec: %w", prefix, err)
	}
	// The transformer skips the "target::link" arguments of the hook that creates the links in /dev/dri/by-path.
	linkPrefix := "::" + filepath.Join(devRoot, "dev") + "/"
	for _, device := range spec.Devices {
		for _, hook := range device.ContainerEdits.Hooks {
			for i, arg := range hook.Args {
				hook.Args[i] = strings.Replace(arg, linkPrefix, "::/dev/", 1)
			}
		}
	}
	return nil
}
