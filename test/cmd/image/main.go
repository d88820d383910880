// Command image writes the product image as an OCI archive: image BINARY NAME ARCHIVE.
package main

import (
	"log"
	"os"

	"github.com/gpu-affinity/gpu-affinity/test/framework/image"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: image BINARY NAME ARCHIVE")
	}
	binaryPath := os.Args[1]
	imageName := os.Args[2]
	archivePath := os.Args[3]
	productImage, err := image.NewProductImage(imageName, binaryPath)
	if err != nil {
		log.Fatal(err)
	}
	if err := productImage.WriteArchive(archivePath); err != nil {
		log.Fatal(err)
	}
}
