package main

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

// The subset of the CUDA driver API that is used here, so that no CUDA toolkit is needed to build.
static int (*cuInit)(unsigned flags);
static int (*cuGetErrorName)(int result, const char **name);
static int (*cuDeviceGetCount)(int *count);
static int (*cuDeviceGet)(int *device, int ordinal);
static int (*cuDeviceGetName)(char *name, int length, int device);
static int (*cuDeviceGetUuid_v2)(void *uuid, int device);
static int (*cuCtxCreate_v2)(void **context, unsigned flags, int device);
static int (*cuCtxDestroy_v2)(void *context);
static int (*cuMemAlloc_v2)(uint64_t *address, size_t size);
static int (*cuMemcpyHtoD_v2)(uint64_t destination, const void *source, size_t size);
static int (*cuMemcpyDtoH_v2)(void *destination, uint64_t source, size_t size);

#define LOAD(symbol) if (!(symbol = dlsym(library, #symbol))) return dlerror()
#define CALL(function, ...) if ((result = function(__VA_ARGS__)) != 0) { *failedCall = #function; return result; }

// loadLibrary returns NULL on success, and otherwise the dynamic loader's error.
static const char *loadLibrary(void) {
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	if (!library) return dlerror();
	LOAD(cuInit);
	LOAD(cuGetErrorName);
	LOAD(cuDeviceGetCount);
	LOAD(cuDeviceGet);
	LOAD(cuDeviceGetName);
	LOAD(cuDeviceGetUuid_v2);
	LOAD(cuCtxCreate_v2);
	LOAD(cuCtxDestroy_v2);
	LOAD(cuMemAlloc_v2);
	LOAD(cuMemcpyHtoD_v2);
	LOAD(cuMemcpyDtoH_v2);
	return NULL;
}

static const char *getErrorName(int result) {
	const char *name = NULL;
	return cuGetErrorName(result, &name) == 0 ? name : "an unknown CUresult";
}

// The functions below return a CUresult, and set failedCall if it is not CUDA_SUCCESS.

static int countDevices(const char **failedCall, int *count) {
	int result;
	CALL(cuInit, 0);
	CALL(cuDeviceGetCount, count);
	return 0;
}

static int identifyDevice(const char **failedCall, int ordinal, char *name, int nameLength, void *uuid) {
	int result, device;
	CALL(cuDeviceGet, &device, ordinal);
	CALL(cuDeviceGetName, name, nameLength, device);
	CALL(cuDeviceGetUuid_v2, uuid, device);
	return 0;
}

// A CUDA context is bound to its thread, so its whole life is inside one cgo call.
static int copyThroughDevice(const char **failedCall, int ordinal, const void *input, void *output, size_t size) {
	int result, device;
	void *context;
	uint64_t address;
	CALL(cuDeviceGet, &device, ordinal);
	CALL(cuCtxCreate_v2, &context, 0, device);
	CALL(cuMemAlloc_v2, &address, size);
	CALL(cuMemcpyHtoD_v2, address, input, size);
	CALL(cuMemcpyDtoH_v2, output, address, size);
	CALL(cuCtxDestroy_v2, context);
	return 0;
}
*/
import "C"

import (
	"fmt"
	"unsafe"
	"uuid"
)

func convertResult(result C.int, failedCall *C.char) error {
	if result == 0 {
		return nil
	}
	return fmt.Errorf("%s returned %s (%d)", C.GoString(failedCall), C.GoString(C.getErrorName(result)), result)
}

// initializeDriver loads libcuda.so.1 and returns the number of CUDA devices.
func initializeDriver() (int, error) {
	if message := C.loadLibrary(); message != nil {
		return 0, fmt.Errorf("loading the CUDA driver library: %s", C.GoString(message))
	}
	var failedCall *C.char
	var deviceCount C.int
	result := C.countDevices(&failedCall, &deviceCount)
	return int(deviceCount), convertResult(result, failedCall)
}

// identifyDevice returns the model of a CUDA device, and its UUID in NVML's format.
func identifyDevice(index int) (model, gpuUUID string, err error) {
	var failedCall *C.char
	var name [256]C.char
	var id uuid.UUID
	result := C.identifyDevice(&failedCall, C.int(index), &name[0], C.int(len(name)), unsafe.Pointer(&id))
	return C.GoString(&name[0]), "GPU-" + id.String(), convertResult(result, failedCall)
}

// copyThroughDevice creates a context on a CUDA device, copies input to device memory and returns what it reads back.
func copyThroughDevice(index int, input []byte) ([]byte, error) {
	var failedCall *C.char
	output := make([]byte, len(input))
	result := C.copyThroughDevice(
		&failedCall, C.int(index), unsafe.Pointer(&input[0]), unsafe.Pointer(&output[0]), C.size_t(len(input)))
	return output, convertResult(result, failedCall)
}
