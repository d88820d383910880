package image

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
)

var lddPathPattern = regexp.MustCompile(`(/\S+) \(0x`)

// NewProductImage returns an image with the gpu-affinity binary at binaryPath and this machine's C library.
func NewProductImage(name, binaryPath string) (Image, error) {
	libraries, err := ListSharedLibraries(binaryPath)
	if err != nil {
		return Image{}, err
	}
	files := map[string]string{"/usr/bin/gpu-affinity": binaryPath}
	for _, library := range libraries {
		files[library] = library
		if filepath.Base(library) != "libc.so.6" {
			continue
		}
		// The driver's libraries are loaded at run time, and link against these parts of glibc.
		for _, fileName := range []string{"libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"} {
			path := filepath.Join(filepath.Dir(library), fileName)
			files[path] = path
		}
	}
	return Image{Name: name, Files: files, Entrypoint: "gpu-affinity"}, nil
}

// ListSharedLibraries returns the paths of the shared libraries that a binary links against.
// It returns none for a static binary or a script.
func ListSharedLibraries(binaryPath string) ([]string, error) {
	output, err := exec.Command("ldd", binaryPath).CombinedOutput()
	if bytes.Contains(output, []byte("not a dynamic executable")) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("ldd %s: %w: %s", binaryPath, err, output)
	}
	var paths []string
	for _, match := range lddPathPattern.FindAllSubmatch(output, -1) {
		paths = append(paths, filepath.Clean(string(match[1])))
	}
	return paths, nil
}
