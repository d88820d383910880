package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// Mount is mount(2) with an error that names the target.
func Mount(source, target, filesystemType string, flags uintptr, options string) error {
	if err := syscall.Mount(source, target, filesystemType, flags, options); err != nil {
		return fmt.Errorf("mounting %s: %w", target, err)
	}
	return nil
}

func setUpMounts() error {
	// This must be first, so that no later mount propagates to the host's mount namespace.
	if err := Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return err
	}
	if err := Mount("tmpfs", GetTmpfsDirectory(), "tmpfs", 0, "size=75%"); err != nil {
		return err
	}
	return maskSysctls()
}

// maskSysctls bind-mounts files with the values that kubelet expects over the sysctls that it would otherwise
// write. These sysctls are not namespaced, so a write would change the host.
func maskSysctls() error {
	for name, value := range map[string]string{
		"vm/overcommit_memory":      "1",
		"vm/panic_on_oom":           "0",
		"kernel/panic":              "10",
		"kernel/panic_on_oops":      "1",
		"kernel/keys/root_maxkeys":  "1000000",
		"kernel/keys/root_maxbytes": "25000000",
	} {
		path := filepath.Join(GetTmpfsDirectory(), "sysctl-"+filepath.Base(name))
		if err := os.WriteFile(path, []byte(value+"\n"), 0o644); err != nil {
			return err
		}
		if err := Mount(path, "/proc/sys/"+name, "", syscall.MS_BIND, ""); err != nil {
			return err
		}
	}
	return nil
}
