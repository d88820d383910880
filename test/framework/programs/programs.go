// Package programs installs Kubernetes, containerd and the other programs of a
// test cluster, and caches them outside the checkout.
package programs

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gpu-affinity/gpu-affinity/test/framework/repo"
)

const stripFlag = "-ldflags=-s -w"

// GetKubernetesVersion returns the minor version in $KUBE. The default is the oldest supported version.
func GetKubernetesVersion() string { return readMinorVersion("KUBE", "1.34") }

func readMinorVersion(variable, defaultVersion string) string {
	return cmp.Or(strings.TrimPrefix(strings.TrimSpace(os.Getenv(variable)), "v"), defaultVersion)
}

// Selection chooses the variants of a cluster's programs.
type Selection struct {
	// Relocatable selects binaries that work when they are copied to another machine. conda-forge's
	// runc does not: it loads libseccomp from its own prefix.
	Relocatable bool
	// CDIHook adds NVIDIA's nvidia-cdi-hook, which containers with real GPUs need.
	CDIHook bool
}

// InstallAll installs the programs of a cluster and returns the paths of their binaries. root is the checkout.
func InstallAll(root string, selection Selection) ([]string, error) {
	kubernetes, err := selectKubernetes()
	if err != nil {
		return nil, err
	}
	containerd, err := selectContainerd()
	if err != nil {
		return nil, err
	}
	selected := []program{kubernetes, containerd, newHelm(), newEtcd(), newRunc(selection.Relocatable), newCNI()}
	if selection.CDIHook {
		selected = append(selected, newNVIDIAToolkit())
	}
	var paths []string
	for _, p := range selected {
		directory, err := p.install(root)
		if err != nil {
			return nil, err
		}
		for _, binary := range p.binaries {
			paths = append(paths, filepath.Join(directory, binary))
		}
	}
	return paths, nil
}

// GetHelmPath installs helm and returns its path.
func GetHelmPath(root string) (string, error) {
	directory, err := newHelm().install(root)
	return filepath.Join(directory, "helm"), err
}

// GetNVIDIARuntimePath installs NVIDIA's OCI runtime in CDI mode, which needs no driver, and returns its path.
func GetNVIDIARuntimePath() (string, error) {
	root, err := repo.FindRoot()
	if err != nil {
		return "", err
	}
	directory, err := newNVIDIAToolkit().install(root)
	return filepath.Join(directory, "nvidia-container-runtime.cdi"), err
}

func selectKubernetes() (program, error) {
	switch minorVersion := GetKubernetesVersion(); minorVersion {
	case "1.34":
		p := newKubernetes(34, 5)
		p.condaPackages = []string{"kubernetes-server=1.34.3", "kubernetes-node=1.34.3", "kubernetes-client=1.34.3"}
		return p, nil
	case "1.37":
		return newKubernetes(37, 4), nil
	default:
		return program{}, fmt.Errorf("KUBE is %q: use 1.34 or 1.37", minorVersion)
	}
}

// newKubernetes returns Kubernetes 1.minor.patch, which must be the version of its pinned module.
func newKubernetes(minor, patch int) program {
	const setVersion = "-X k8s.io/component-base/version."
	return program{
		name:     fmt.Sprintf("kubernetes-1.%d", minor),
		binaries: []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl"},
		buildFlags: []string{fmt.Sprintf("%[1]s %[2]sgitVersion=v1.%[3]d.%[4]d %[2]sgitMajor=1 %[2]sgitMinor=%[3]d",
			stripFlag, setVersion, minor, patch)},
	}
}

func selectContainerd() (program, error) {
	minorVersion := readMinorVersion("CONTAINERD", "2.4")
	if minorVersion != "2.2" && minorVersion != "2.4" {
		return program{}, fmt.Errorf("CONTAINERD is %q: use 2.2 or 2.4", minorVersion)
	}
	return program{
		name:       "containerd-" + minorVersion,
		binaries:   []string{"containerd", "containerd-shim-runc-v2", "ctr"},
		buildFlags: []string{"-tags=no_btrfs,no_devmapper,no_zfs", stripFlag},
	}, nil
}

func newHelm() program {
	return program{name: "helm", binaries: []string{"helm"}, condaPackages: []string{"kubernetes-helm=4.2.0"}}
}

func newEtcd() program {
	return program{
		name:          "etcd",
		binaries:      []string{"etcd"},
		condaPackages: []string{"etcd=3.4.16"},
		postBuild: func(directory string) error {
			return os.Rename(filepath.Join(directory, "server"), filepath.Join(directory, "etcd"))
		},
	}
}

func newCNI() program {
	return program{
		name:           "cni",
		binaries:       []string{"bridge", "host-local", "loopback"},
		condaPackages:  []string{"cni-plugins=1.3.0"},
		condaDirectory: "lib/cni",
	}
}

func newNVIDIAToolkit() program {
	return program{
		name:        "nvidia-toolkit",
		binaries:    []string{"nvidia-cdi-hook"},
		buildFlags:  []string{stripFlag},
		requiresCgo: true,
	}
}

// runcWrapper removes the seccomp profile from a container's OCI spec. Kubelet requests a profile for
// every pod sandbox, and a runc that was built without libseccomp rejects such a spec.
const runcWrapper = `#!/bin/sh
case " $* " in *" create "*) sed -i 's/"seccomp":/"unused":/' config.json ;; esac
exec "$(dirname "$(readlink -f "$0")")/runc.real" "$@"
`

func newRunc(isRelocatable bool) program {
	p := program{
		name:        "runc",
		binaries:    []string{"runc"},
		requiresCgo: true,
		postBuild: func(directory string) error {
			path := filepath.Join(directory, "runc")
			if err := os.Rename(path, path+".real"); err != nil {
				return err
			}
			return os.WriteFile(path, []byte(runcWrapper), 0o755)
		},
	}
	if isRelocatable {
		p.binaries = append(p.binaries, "runc.real")
	} else {
		p.condaPackages = []string{"runc=1.4.1"}
	}
	return p
}
