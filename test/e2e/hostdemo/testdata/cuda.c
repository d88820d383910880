// A stub of libcuda. Like the real library, it lists the GPUs whose device nodes open. Device memory is host memory.
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { maxGPUCount = 8, success = 0, errorNoDevice = 100, errorInvalidDevice = 101, errorInvalidContext = 201 };

static int minors[maxGPUCount], deviceCount;
static __thread int hasContext;

static int canOpen(const char *path) {
	int file = open(path, O_RDWR);
	return file >= 0 && close(file) == 0;
}

int cuInit(unsigned flags) {
	if (!canOpen("/dev/nvidiactl") || !canOpen("/dev/nvidia-uvm")) return errorNoDevice;
	deviceCount = 0;
	for (int minor = 0; minor < maxGPUCount; minor++) {
		char path[32];
		snprintf(path, sizeof path, "/dev/nvidia%d", minor);
		if (canOpen(path)) minors[deviceCount++] = minor;
	}
	return deviceCount > 0 ? success : errorNoDevice;
}

int cuGetErrorName(int result, const char **name) {
	*name = "CUDA_ERROR_STUB";
	return success;
}

int cuDeviceGetCount(int *count) {
	*count = deviceCount;
	return success;
}

int cuDeviceGet(int *device, int ordinal) {
	*device = ordinal;
	return ordinal < deviceCount ? success : errorInvalidDevice;
}

int cuDeviceGetName(char *name, int length, int device) {
	snprintf(name, length, "Stub GPU");
	return success;
}

int cuDeviceGetUuid_v2(unsigned char *uuid, int device) {
	memset(uuid, 0, 16);
	uuid[15] = minors[device];
	return success;
}

int cuCtxCreate_v2(void **context, unsigned flags, int device) {
	hasContext = 1;
	*context = &hasContext;
	return success;
}

int cuCtxDestroy_v2(void *context) {
	hasContext = 0;
	return success;
}

int cuMemAlloc_v2(uint64_t *address, size_t size) {
	if (!hasContext) return errorInvalidContext;
	*address = (uint64_t)malloc(size);
	return success;
}

int cuMemcpyHtoD_v2(uint64_t destination, const void *source, size_t size) {
	if (!hasContext) return errorInvalidContext;
	memcpy((void *)destination, source, size);
	return success;
}

int cuMemcpyDtoH_v2(void *destination, uint64_t source, size_t size) {
	if (!hasContext) return errorInvalidContext;
	memcpy(destination, (void *)source, size);
	return success;
}
