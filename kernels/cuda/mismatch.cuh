/* Explains the errors that mean that the build, the driver and the GPU do not fit together. */
#pragma once

#include <cuda_runtime_api.h>

#include <string>

inline std::string version_text(int version) {
    return "CUDA " + std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

/* The cause and its cure, or nothing for any other error. `capability` is the GPU's, such as 90. */
inline std::string explain_mismatch(cudaError_t status, int capability) {
    int driver = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess) driver = 0;
    std::string older = "the driver supports " + version_text(driver) + ", but this build uses " +
                        version_text(CUDART_VERSION),
                update = "Update the driver, or build with a toolkit no later than the driver's",
                rebuild = "-Dgpu_architectures=" + std::to_string(capability);
    switch (status) {
    case cudaErrorInsufficientDriver:
        if (driver == 0) return "no NVIDIA driver is installed: libcuda.so.1 did not load";
        return older + ". " + update;
    case cudaErrorCallRequiresNewerDriver: return older + ". " + update;
    case cudaErrorUnsupportedPtxVersion:
        return older + ", whose PTX it cannot compile. " + update + ", or with " + rebuild;
    case cudaErrorNoKernelImageForDevice:
        return "this build has no code for the GPU's architecture. Build with " + rebuild;
    case cudaErrorStubLibrary:
        return "libcuda.so.1 is the toolkit's stub, not a driver. Take its folder out of "
               "LD_LIBRARY_PATH";
    case cudaErrorSystemDriverMismatch:
        return "the driver's library and its kernel module differ in version. Reboot, if the "
               "driver was updated";
    default: return "";
    }
}
