apiVersion: v2
name: gpu-affinity
description: Topology-aware allocation of GPUs, RDMA NICs and CPUs to Kubernetes pods
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.34.0-0"
