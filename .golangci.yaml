version: "2"
run:
  build-tags: [numa]
linters:
  default: standard
  enable: [depguard, errorlint, forbidigo, lll, misspell, modernize, nilerr, nolintlint, unconvert]
  exclusions:
    presets: [std-error-handling]
    rules:
      # Test programs print their results.
      - {linters: [forbidigo], path: (^|/)(cmd|bench)/, text: fmt\.Print}
  settings:
    forbidigo:
      # test/cmd/wordlint rejects the retired terms in declarations, comments, messages and docs too.
      forbid:
        - {pattern: '^(got|want)([A-Z].*)?$', msg: use actual and expected}
        - {pattern: '^fmt\.Print(f|ln)?$', msg: "write to the command's output, or log with logrus"}
    lll:
      line-length: 120
      tab-width: 4
    misspell:
      mode: restricted
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      # Tests list many pod options in one call, which the package name would obscure.
      dot-import-whitelist: [github.com/gpu-affinity/gpu-affinity/test/framework/workload]
    depguard:
      # The layers of docs/architecture.md. The longest matching prefix of allow and deny applies.
      rules:
        # go-nvml resolves its symbols lazily. A program that imports Go's plugin package, as cli-runtime
        # does through kustomize, is linked with -z now and fails at start-up with an undefined NVML symbol.
        lazy-binding:
          list-mode: lax
          deny:
            - {pkg: plugin$, desc: it disables lazy symbol binding}
            - {pkg: k8s.io/cli-runtime, desc: "it imports the plugin package: use client-go's clientcmd"}
        # Layer 0.
        topology:
          files:
            - "**/topology/**"
          list-mode: lax
          deny:
            - {pkg: github.com/gpu-affinity/gpu-affinity/cdi, desc: layer 0 works on plain values}
            - {pkg: github.com/gpu-affinity/gpu-affinity/plugin, desc: layer 0 works on plain values}
            - {pkg: github.com/gpu-affinity/gpu-affinity/tools, desc: layer 0 works on plain values}
            - {pkg: k8s.io/api, desc: layer 0 works on plain values}
            - {pkg: k8s.io/client-go, desc: layer 0 works on plain values}
            - {pkg: github.com/containerd, desc: layer 0 works on plain values}
        # Within layer 0, only discovery uses NVML.
        topology-without-cgo:
          files:
            - "**/topology/**"
            - "!**/topology/discovery/**"
          list-mode: lax
          deny:
            - {pkg: github.com/NVIDIA, desc: it requires cgo}
            - {pkg: github.com/gpu-affinity/gpu-affinity/topology/discovery, desc: it requires cgo}
        # CDI specs are built from a topology.Machine.
        cdi:
          files:
            - "**/cdi/**"
          list-mode: lax
          deny:
            - {pkg: github.com/gpu-affinity/gpu-affinity/plugin, desc: cdi is below it}
            - {pkg: github.com/gpu-affinity/gpu-affinity/tools, desc: cdi is below it}
        # Within cdi, only cdi/nvidia uses NVML.
        cdi-without-cgo:
          files:
            - "**/cdi/*.go"
          list-mode: lax
          deny:
            - {pkg: github.com/NVIDIA, desc: it requires cgo}
            - {pkg: github.com/gpu-affinity/gpu-affinity/topology/discovery, desc: it requires cgo}
            - {pkg: github.com/gpu-affinity/gpu-affinity/cdi/nvidia, desc: it requires cgo}
        # Layer 1.
        contract:
          files:
            - "**/plugin/apis/**"
            - "**/plugin/podinfo/**"
            - "**/plugin/nodepatch/**"
          list-mode: lax
          allow:
            - github.com/gpu-affinity/gpu-affinity/plugin/apis
            - github.com/gpu-affinity/gpu-affinity/plugin/podinfo
            - github.com/gpu-affinity/gpu-affinity/plugin/nodepatch
          deny:
            - {pkg: github.com/gpu-affinity/gpu-affinity/cdi, desc: layer 1 is portable}
            - {pkg: github.com/gpu-affinity/gpu-affinity/plugin, desc: layer 1 is portable}
            - {pkg: github.com/gpu-affinity/gpu-affinity/tools, desc: layer 1 is portable}
            - {pkg: github.com/gpu-affinity/gpu-affinity/topology/discovery, desc: layer 1 is portable}
        # Layer 2.
        allocation:
          files:
            - "**/plugin/allocation/**"
            - "!$test"
          list-mode: lax
          allow:
            - github.com/gpu-affinity/gpu-affinity/plugin/apis
            - github.com/gpu-affinity/gpu-affinity/plugin/podinfo
            - github.com/gpu-affinity/gpu-affinity/plugin/nodepatch
            - github.com/gpu-affinity/gpu-affinity/plugin/allocation
          deny:
            - {pkg: os, desc: layer 2 does no I/O}
            - {pkg: net, desc: layer 2 does no I/O}
            - {pkg: k8s.io/client-go, desc: layer 2 does no I/O}
            - {pkg: github.com/containerd, desc: layer 2 does no I/O}
            - {pkg: github.com/gpu-affinity/gpu-affinity/cdi, desc: layer 2 does no I/O}
            - {pkg: github.com/gpu-affinity/gpu-affinity/plugin, desc: layer 2 does no I/O}
            - {pkg: github.com/gpu-affinity/gpu-affinity/tools, desc: layer 2 does no I/O}
            - {pkg: github.com/gpu-affinity/gpu-affinity/topology/discovery, desc: layer 2 does no I/O}
        # Layer 3: front ends, controllers, inventory and checkpoint.
        components:
          files:
            - "**/plugin/**"
            - "!$test"
            - "!**/plugin/agent/**"
            - "!**/plugin/preflight/**"
          list-mode: lax
          allow:
            - github.com/gpu-affinity/gpu-affinity/plugin/apis
            - github.com/gpu-affinity/gpu-affinity/plugin/podinfo
            - github.com/gpu-affinity/gpu-affinity/plugin/nodepatch
            - github.com/gpu-affinity/gpu-affinity/plugin/allocation
          deny:
            - {pkg: github.com/gpu-affinity/gpu-affinity/plugin, desc: declare a small interface}
            - {pkg: github.com/gpu-affinity/gpu-affinity/tools, desc: declare a small interface}
        # Layer 3: the node checks also use their clients.
        preflight:
          files:
            - "**/plugin/preflight/**"
            - "!$test"
          list-mode: lax
          allow:
            - github.com/gpu-affinity/gpu-affinity/plugin/apis
            - github.com/gpu-affinity/gpu-affinity/plugin/podinfo
            - github.com/gpu-affinity/gpu-affinity/plugin/nodepatch
            - github.com/gpu-affinity/gpu-affinity/plugin/cri
            - github.com/gpu-affinity/gpu-affinity/plugin/kubelet
          deny:
            - {pkg: github.com/gpu-affinity/gpu-affinity/plugin, desc: declare a small interface}
            - {pkg: github.com/gpu-affinity/gpu-affinity/tools, desc: declare a small interface}
        # Layer 4.
        agent:
          files:
            - "**/plugin/agent/**"
          list-mode: lax
          deny:
            - {pkg: github.com/gpu-affinity/gpu-affinity/tools, desc: tools is above it}
        # The kubectl plugin builds without cgo for Linux, macOS and Windows.
        portable-cli:
          files:
            - "**/tools/kubectl-gpu_affinity/**"
            - "**/tools/internal/cli/**"
            - "**/tools/internal/inspect/**"
            - "**/tools/internal/render/**"
            - "!$test"
          list-mode: lax
          allow:
            - github.com/gpu-affinity/gpu-affinity/plugin/apis
            - github.com/gpu-affinity/gpu-affinity/plugin/podinfo
            - github.com/gpu-affinity/gpu-affinity/plugin/nodepatch
          deny:
            - {pkg: github.com/gpu-affinity/gpu-affinity/cdi, desc: the CLI is portable}
            - {pkg: github.com/gpu-affinity/gpu-affinity/plugin, desc: the CLI is portable}
            - {pkg: github.com/gpu-affinity/gpu-affinity/topology/discovery, desc: the CLI is portable}
            - {pkg: github.com/gpu-affinity/gpu-affinity/tools/internal/probe, desc: the CLI is portable}
            - {pkg: github.com/gpu-affinity/gpu-affinity/tools/internal/ocihook, desc: the CLI is portable}
            - {pkg: github.com/NVIDIA, desc: the CLI is portable}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/gpu-affinity]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
