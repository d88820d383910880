package cluster

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"github.com/gpu-affinity/gpu-affinity/test/framework/image"
	"github.com/gpu-affinity/gpu-affinity/test/framework/programs"
	"github.com/gpu-affinity/gpu-affinity/test/framework/repo"
)

const (
	// ToolboxImage contains the product image's files, the toolbox commands and cudacheck.
	// Like a CUDA image, it sets NVIDIA_VISIBLE_DEVICES=all.
	ToolboxImage      = "localhost/toolbox:test"
	productRepository = "localhost/gpu-affinity"
	pauseImage        = "localhost/pause:test"
	// ArtifactsVariable names a directory that BuildArtifacts has filled. If it is set, nothing is built.
	ArtifactsVariable = "CLUSTER_ARTIFACTS"
)

// GetArtifactPath returns a path under the artifacts directory, which contains bin, images and manifests.
func GetArtifactPath(elements ...string) string {
	return filepath.Join(os.Getenv(ArtifactsVariable), filepath.Join(elements...))
}

// GetExamplePath returns the path of the example manifest <name>.yaml.
func GetExamplePath(name string) string {
	return GetArtifactPath("manifests", "examples", name+".yaml")
}

// GetProductImage returns the reference of the product image on the nodes.
func GetProductImage() (string, error) {
	version, err := repo.ReadVersion(GetArtifactPath())
	return productRepository + ":" + version, err
}

// BuildArtifacts fills directory with the programs, images and manifests of a cluster. With
// selection.Relocatable, the directory contains no symbolic link that leads out of it.
func BuildArtifacts(directory string, selection programs.Selection) error {
	root, err := repo.FindRoot()
	if err != nil {
		return err
	}
	if err := os.CopyFS(filepath.Join(directory, "manifests"), os.DirFS(filepath.Join(root, "manifests"))); err != nil {
		return err
	}
	binDirectory := filepath.Join(directory, "bin")
	if err := addPrograms(root, binDirectory, selection); err != nil {
		return err
	}
	if err := buildBinaries(root, binDirectory); err != nil {
		return err
	}
	version, err := repo.ReadVersion(root)
	if err != nil {
		return err
	}
	return writeImages(filepath.Join(directory, "images"), binDirectory, version)
}

func addPrograms(root, binDirectory string, selection programs.Selection) error {
	paths, err := programs.InstallAll(root, selection)
	if err != nil {
		return err
	}
	if err := os.Mkdir(binDirectory, 0o755); err != nil {
		return err
	}
	addFile := os.Symlink
	if selection.Relocatable {
		addFile = repo.CopyFile
	}
	for _, path := range paths {
		if err := addFile(path, filepath.Join(binDirectory, filepath.Base(path))); err != nil {
			return err
		}
	}
	return nil
}

func buildBinaries(root, binDirectory string) error {
	productPath := filepath.Join(binDirectory, "gpu-affinity")
	makeCommand := []string{"make", "-s", "--no-print-directory", "build", "BINARY=" + productPath}
	if err := repo.RunCommand(root, nil, makeCommand...); err != nil {
		return err
	}
	if err := os.Symlink("gpu-affinity", filepath.Join(binDirectory, "kubectl-gpu_affinity")); err != nil {
		return err
	}
	// The toolbox is static because the pause image has no C library.
	for name, cgoSetting := range map[string]string{"toolbox": "CGO_ENABLED=0", "cudacheck": "CGO_ENABLED=1"} {
		command := []string{"go", "build", "-o", filepath.Join(binDirectory, name), "./cmd/" + name}
		if err := repo.RunCommand(filepath.Join(root, "test"), []string{cgoSetting}, command...); err != nil {
			return err
		}
	}
	return nil
}

func writeImages(imageDirectory, binDirectory, version string) error {
	product, err := image.NewProductImage(productRepository+":"+version, filepath.Join(binDirectory, "gpu-affinity"))
	if err != nil {
		return err
	}
	pause := image.Image{
		Name:       pauseImage,
		Files:      map[string]string{"/usr/bin/pause": filepath.Join(binDirectory, "toolbox")},
		Entrypoint: "pause",
	}
	toolbox := image.Image{
		Name:       ToolboxImage,
		Files:      map[string]string{"/usr/bin/cudacheck": filepath.Join(binDirectory, "cudacheck")},
		Symlinks:   map[string]string{},
		Entrypoint: "pause",
		Env:        []string{"NVIDIA_VISIBLE_DEVICES=all"},
	}
	maps.Copy(toolbox.Files, product.Files)
	maps.Copy(toolbox.Files, pause.Files)
	for _, command := range []string{"sleep", "ignore-sigterm", "env", "cat", "touch-pages", "check-allocation"} {
		toolbox.Symlinks["/usr/bin/"+command] = "pause"
	}
	if err := os.Mkdir(imageDirectory, 0o755); err != nil {
		return err
	}
	for name, im := range map[string]image.Image{"product": product, "pause": pause, "toolbox": toolbox} {
		if err := im.WriteArchive(filepath.Join(imageDirectory, name+".tar")); err != nil {
			return fmt.Errorf("writing the %s image: %w", name, err)
		}
	}
	return nil
}
