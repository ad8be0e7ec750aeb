/* Lets the real cuDNN plan without a GPU, for a device that EMULATOR_CUDNN_DEVICE describes in its
 * JSON. It checks the graph, picks an engine and compiles the kernel; only running is left out.
 * Each plan is written to EMULATOR_FOLDER.
 *
 * LUATRAIN_CUDNN names this library, which links to the real one and replaces a few of its
 * functions. Its soname is the driver's, so that cuDNN finds here what loads a kernel. */
#include <cudnn.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

#define REAL(name) ((decltype(&name))dlsym(RTLD_NEXT, #name))

static cudnnBackendDescriptor_t device;

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    const char *json = getenv("EMULATOR_CUDNN_DEVICE");
    *handle = (cudnnHandle_t)&device;
    cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &device);
    cudnnBackendSetAttribute(device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                             (int64_t)strlen(json) + 1, json);
    return cudnnBackendFinalize(device);
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t, cudaStream_t) {
    return CUDNN_STATUS_SUCCESS;
}

/* The device's description takes the handle's place. */
cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *elements) {
    if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return CUDNN_STATUS_SUCCESS;
    if (name == CUDNN_ATTR_ENGINEHEUR_MODE)
        cudnnBackendSetAttribute(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &device);
    return REAL(cudnnBackendSetAttribute)(descriptor, name, type, count, elements);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t) {
    static int calls;
    int64_t size = 0, workspace = 0;
    cudnnBackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                             &size, &workspace);
    cudnnBackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                             0, &size, nullptr);
    std::string json(size, '\0');
    cudnnStatus_t status =
        cudnnBackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION,
                                 CUDNN_TYPE_CHAR, size, &size, json.data());
    std::ofstream(getenv("EMULATOR_FOLDER") + ("/plan" + std::to_string(++calls) + ".json"))
        << "{\"workspace\":" << workspace << ",\"plan\":" << json.c_str() << "}";
    return status;
}

extern "C" int cuLibraryGetKernel(const void **kernel, void *, const char *) {
    *kernel = &device; /* anything but null */
    return 0;
}

/* cuDNN wants all of these from the driver too. Each reports success, and does nothing. */
/* clang-format off */
#define X(name) extern "C" int cu##name() { return 0; }
X(GetErrorName) X(GetErrorString) X(CtxGetCurrent) X(CtxGetLimit) X(CtxPopCurrent) X(CtxPushCurrent)
X(StreamGetCtx) X(DriverGetVersion) X(LinkCreate) X(LinkAddData) X(LinkComplete) X(LinkDestroy)
X(LaunchKernel) X(LaunchKernelEx) X(LaunchCooperativeKernel) X(DeviceGetCount) X(DeviceGet)
X(LibraryLoadData) X(LibraryLoadFromFile) X(LibraryUnload) X(KernelSetAttribute)
X(KernelGetAttribute) X(OccupancyMaxPotentialClusterSize)
    /* clang-format on */
