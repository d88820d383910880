package apis

// ProbeReport is the output of `gpu-affinity probe -o json`: the devices that a
// container can open, and its CPU affinity.
type ProbeReport struct {
	// GPUs lists the minor number N of each /dev/nvidiaN that the container can open.
	GPUs  []int    `json:"gpus"`
	UUIDs []string `json:"uuids"`
	NICs  []string `json:"nics"`
	// CPUs is in the kernel's list format, such as "0-31,64-95".
	CPUs      string `json:"cpus"`
	Simulated bool   `json:"simulated"`
}
