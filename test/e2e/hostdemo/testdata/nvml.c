// A stub of libnvidia-ml with three PCIe GPUs. It includes NVIDIA's header, so the compiler checks each signature.
#include <stdio.h>
#include <string.h>

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include "nvml.h"

enum { gpuCount = 3 };

// A handle points to the GPU's element of this array.
static char gpus[gpuCount];

static unsigned getIndex(nvmlDevice_t device) { return (char *)device.handle - gpus; }

nvmlReturn_t nvmlInit_v2(void) { return NVML_SUCCESS; }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }
const char *nvmlErrorString(nvmlReturn_t result) { return result == NVML_SUCCESS ? "Success" : "Stub Error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length) {
	snprintf(version, length, DRIVER_VERSION);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
	*count = gpuCount;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
	if (index >= gpuCount) return NVML_ERROR_INVALID_ARGUMENT;
	device->handle = (void *)&gpus[index];
	return NVML_SUCCESS;
}

// The last byte of a UUID is the GPU's index, as in cuda.c.
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
	snprintf(uuid, length, "GPU-00000000-0000-0000-0000-%012x", getIndex(device));
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
	unsigned index;
	if (sscanf(uuid, "GPU-00000000-0000-0000-0000-%x", &index) != 1 || index >= gpuCount) return NVML_ERROR_NOT_FOUND;
	return nvmlDeviceGetHandleByIndex_v2(index, device);
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) {
	*index = getIndex(device);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) { return nvmlDeviceGetIndex(device, minor); }

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
	snprintf(name, length, "Stub GPU");
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *info) {
	memset(info, 0, sizeof *info);
	snprintf(info->busId, sizeof info->busId, "0000FFFF:%02X:00.0", getIndex(device));
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
	*memory = (nvmlMemory_t){.total = 16ull << 30, .free = 16ull << 30};
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
	*major = 7;
	*minor = 5;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetArchitecture(nvmlDevice_t device, nvmlDeviceArchitecture_t *architecture) {
	*architecture = NVML_DEVICE_ARCH_TURING;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t device, unsigned *isMIGDevice) {
	*isMIGDevice = 0;
	return NVML_SUCCESS;
}

#define UNSUPPORTED(function, ...) nvmlReturn_t function(__VA_ARGS__) { return NVML_ERROR_NOT_SUPPORTED; }

UNSUPPORTED(nvmlDeviceGetMigMode, nvmlDevice_t device, unsigned *current, unsigned *pending)
UNSUPPORTED(nvmlDeviceGetNvLinkState, nvmlDevice_t device, unsigned link, nvmlEnableState_t *state)
UNSUPPORTED(nvmlDeviceGetFieldValues, nvmlDevice_t device, int count, nvmlFieldValue_t *values)
UNSUPPORTED(nvmlDeviceGetMemoryAffinity, nvmlDevice_t device, unsigned size, unsigned long *set, nvmlAffinityScope_t scope)
UNSUPPORTED(nvmlDeviceGetTopologyCommonAncestor, nvmlDevice_t a, nvmlDevice_t b, nvmlGpuTopologyLevel_t *level)
UNSUPPORTED(nvmlDeviceGetP2PStatus, nvmlDevice_t a, nvmlDevice_t b, nvmlGpuP2PCapsIndex_t index, nvmlGpuP2PStatus_t *status)
UNSUPPORTED(nvmlEventSetCreate, nvmlEventSet_t *set)
