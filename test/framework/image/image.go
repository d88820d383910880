// Package image builds OCI images without a container engine or a registry.
package image

import (
	"archive/tar"
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Image describes an image with one layer.
type Image struct {
	// Name is the image reference, with its tag.
	Name string
	// Files maps each absolute path in the image to a file on the host.
	Files map[string]string
	// Symlinks maps each absolute path in the image to a link target.
	Symlinks   map[string]string
	Entrypoint string
	Env        []string
}

// WriteArchive writes the image to path as a tar archive in the OCI layout.
func (im Image) WriteArchive(path string) error {
	image, err := im.build()
	if err != nil {
		return err
	}
	layoutDirectory, err := os.MkdirTemp(filepath.Dir(path), "layout")
	if err != nil {
		return err
	}
	defer os.RemoveAll(layoutDirectory)
	index, err := layout.Write(layoutDirectory, empty.Index)
	if err != nil {
		return err
	}
	_, tag, _ := strings.CutLast(im.Name, ":")
	annotations := map[string]string{"io.containerd.image.name": im.Name, "org.opencontainers.image.ref.name": tag}
	if err := index.AppendImage(image, layout.WithAnnotations(annotations)); err != nil {
		return err
	}
	return writeTar(path, layoutDirectory)
}

func writeTar(path, directory string) (err error) {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	archive := tar.NewWriter(file)
	if err := archive.AddFS(os.DirFS(directory)); err != nil {
		return err
	}
	return archive.Close()
}

func (im Image) build() (v1.Image, error) {
	layer, err := im.buildLayer()
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS:           "linux",
		Architecture: runtime.GOARCH,
		RootFS:       v1.RootFS{Type: "layers"},
		Config:       v1.Config{Entrypoint: []string{im.Entrypoint}, Env: append([]string{"PATH=/usr/bin"}, im.Env...)},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, static.NewLayer(layer, types.OCIUncompressedLayer))
}

func (im Image) buildLayer() ([]byte, error) {
	// NVIDIA's CDI hook writes ld.so.cache to /etc.
	headers := []*tar.Header{
		{Typeflag: tar.TypeDir, Name: "etc/", Mode: 0o755},
		{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777},
	}
	for _, path := range slices.Sorted(maps.Keys(im.Symlinks)) {
		headers = append(headers, &tar.Header{Typeflag: tar.TypeSymlink, Name: path[1:], Linkname: im.Symlinks[path]})
	}
	var buffer bytes.Buffer
	layer := tar.NewWriter(&buffer)
	for _, header := range headers {
		if err := layer.WriteHeader(header); err != nil {
			return nil, err
		}
	}
	for _, path := range slices.Sorted(maps.Keys(im.Files)) {
		content, err := os.ReadFile(im.Files[path])
		if err != nil {
			return nil, err
		}
		if err := layer.WriteHeader(&tar.Header{Name: path[1:], Mode: 0o755, Size: int64(len(content))}); err != nil {
			return nil, err
		}
		if _, err := layer.Write(content); err != nil {
			return nil, err
		}
	}
	if err := layer.Close(); err != nil {
		return nil, err
	}
	return buffer.Bytes(), nil
}
