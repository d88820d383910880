VERSION := $(shell sed -n 's/^appVersion: //p' manifests/chart/Chart.yaml)
BINARY ?= bin/gpu-affinity
IMAGE_NAME ?= localhost/gpu-affinity:$(VERSION)
LDFLAGS := -s -w -X main.version=$(VERSION)
# NVML's header declares many deprecated functions, each of which would print a warning.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations
# Pinned, because a golangci-lint that was built with an older Go cannot load this code.
GOLANGCI ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
HELM := go -C test run ./cmd/helm

# Pass these to the commands verbatim: make must not expand a $ in them.
override CMD := $(value CMD)
override SET := $(value SET)
override RUN := $(value RUN)
export CMD SET RUN MACHINE KUBE KUBECONFIG

# tool builds a program of the test module and runs it. `go run` would hide its exit status.
tool = go -C test build -o ../bin/$(notdir $1) ./$1 && exec bin/$(notdir $1)

CLI_PLATFORMS := linux/amd64 darwin/arm64 windows/amd64

.PHONY: help build cli install image chart manifests demo cluster bundle check lint test test-numa attest soak bench-choose bench-cluster bench-node

help: ## List these commands
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "  make %-14s %s\n", $$1, $$2}'

build: ## Build bin/gpu-affinity
	go build -ldflags '$(LDFLAGS)' -o '$(BINARY)' ./tools/gpu-affinity

cli: ## Cross-compile the portable kubectl plugin for CLI_PLATFORMS into dist/<os>-<arch>/
	for platform in $(CLI_PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; \
		CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch go build -ldflags '$(LDFLAGS)' -o "dist/$$os-$$arch/" ./tools/kubectl-gpu_affinity || exit; \
	done

install: ## Install gpu-affinity, also as a kubectl plugin, into GOBIN
	go install -ldflags '$(LDFLAGS)' ./tools/gpu-affinity
	ln -sf gpu-affinity "$$(dirname "$$(go list -f '{{.Target}}' ./tools/gpu-affinity)")/kubectl-gpu_affinity"

image: build ## Build the OCI image dist/gpu-affinity.tar, named IMAGE_NAME
	@mkdir -p dist
	@$(call tool,cmd/image) '$(BINARY)' '$(IMAGE_NAME)' dist/gpu-affinity.tar
	@echo "dist/gpu-affinity.tar contains $(IMAGE_NAME)"

chart: ## Package the Helm chart into dist/
	$(HELM) package ../manifests/chart -d ../dist

manifests: ## Render manifests/install.yaml from the chart
	$(HELM) template gpu-affinity ../manifests/chart -n kube-system --kube-version 1.36.0 \
		--api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy > manifests/install.yaml

demo: ## Run example pods on a real cluster with simulated GPUs, or real ones with MACHINE=host (root)
	@$(call tool,cmd/cluster) demo

cluster: ## Run CMD='...' or a shell on a fresh cluster; takes MACHINE, SET, KUBE and CONTAINERD (root)
	@$(call tool,cmd/cluster) shell

bundle: ## Pack the demo and the cluster into dist/gpu-affinity-bundle.tar.xz, for a GPU host without Go
	@mkdir -p dist
	@$(call tool,cmd/bundle) dist/gpu-affinity-bundle.tar.xz

check: lint ## Check format, lint, tidiness and the unit tests with -race
	go mod tidy -diff && go -C test mod tidy -diff
	go test -race ./...

lint: ## Run golangci-lint, go vet and the check for retired terms
	@$(call tool,cmd/wordlint)
	$(GOLANGCI) run ./... && cd test && $(GOLANGCI) run ./...
	go vet ./... && go -C test vet -tags numa ./...

test: ## Run the unit tests and, as root, the cluster tests; takes ONLY, RUN, KUBE and CONTAINERD
	@$(call tool,cmd/test)

test-numa: ## Check CPU and memory pinning on a two-socket kernel in QEMU
	@$(call tool,cmd/numa)

attest: ## Run the DRA topology test on the cluster in KUBECONFIG; takes IMAGE
	@$(call tool,cmd/attest)

soak: ## Run PODS=500 pods through a node while its daemons crash (root)
	@$(call tool,cmd/soak)

bench-choose: ## Compare GPU selection with NVIDIA's allocator
	@$(call tool,bench/gpualloc)

bench-cluster: ## Compare scheduling with a plain GPU count, on a real scheduler (root)
	@$(call tool,bench/scheduler)

bench-node: ## Time the hooks, start-up and every command (root)
	@$(call tool,bench/node)
