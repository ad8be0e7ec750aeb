/* Loads cuDNN on demand, and wraps the descriptors of its backend API. */
#pragma once

#include <cudnn.h>
#include <dlfcn.h>

#include <cstdlib>
#include <string>
#include <vector>

#ifndef CUDNN_LIBRARY /* the emulator names its stand-in */
#define CUDNN_LIBRARY "libcudnn.so.9"
#endif

namespace {

constexpr size_t OLDEST_CUDNN = 91200;

/* clang-format off */
#define CUDNN_FUNCTIONS(X) \
    X(GetVersion) X(GetErrorString) X(GetLastErrorString) X(Create) X(SetStream) \
    X(BackendCreateDescriptor) X(BackendDestroyDescriptor) X(BackendSetAttribute) \
    X(BackendGetAttribute) X(BackendFinalize) X(BackendExecute)
/* clang-format on */

struct {
#define CUDNN_POINTER(name) decltype(&cudnn##name) name;
    CUDNN_FUNCTIONS(CUDNN_POINTER)
#undef CUDNN_POINTER
} cudnn;

std::string version_text(size_t version) {
    return std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100) + "." +
           std::to_string(version % 100);
}

/* Gives the reason why cuDNN cannot be used, or an empty one. It needs no GPU. */
std::string load_cudnn() {
    const char *chosen = getenv("LUATRAIN_CUDNN");
    void *library = dlopen(chosen && *chosen ? chosen : CUDNN_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library) return dlerror();
#define CUDNN_FIND(name)                                                                           \
    cudnn.name = (decltype(cudnn.name))dlsym(library, "cudnn" #name);                              \
    if (!cudnn.name) return dlerror();
    CUDNN_FUNCTIONS(CUDNN_FIND)
#undef CUDNN_FIND
    if (cudnn.GetVersion() >= OLDEST_CUDNN) return "";
    return "version " + version_text(cudnn.GetVersion()) + " is older than " +
           version_text(OLDEST_CUDNN);
}

/* The status, and the first line of what cuDNN has to say of it. */
std::string describe(cudnnStatus_t status) {
    char detail[256] = "";
    cudnn.GetLastErrorString(detail, sizeof detail);
    std::string line = std::string(detail).substr(0, std::string(detail).find('\n'));
    return cudnn.GetErrorString(status) + (line.empty() ? "" : ": " + line);
}

using Descriptor = cudnnBackendDescriptor_t;

/* Descriptors that live and die together. After a failure, every call does nothing. */
class Descriptors {
  public:
    std::string failure;

    Descriptors() = default;
    Descriptors(const Descriptors &) = delete;
    ~Descriptors() {
        for (size_t i = all.size(); i-- > 0;)
            cudnn.BackendDestroyDescriptor(all[i]);
    }

    bool ok() const { return failure.empty(); }

    void note(cudnnStatus_t status) {
        if (status != CUDNN_STATUS_SUCCESS) failure = describe(status);
    }

    Descriptor create(cudnnBackendDescriptorType_t type) {
        Descriptor made = nullptr;
        if (ok()) note(cudnn.BackendCreateDescriptor(type, &made));
        if (ok()) all.push_back(made);
        return made;
    }

    template <class T>
    void set(Descriptor of, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
             const T *values, size_t count) {
        if (ok()) note(cudnn.BackendSetAttribute(of, name, type, (int64_t)count, values));
    }

    template <class T>
    void set(Descriptor of, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
             T value) {
        set(of, name, type, &value, 1);
    }

    void link(Descriptor of, cudnnBackendAttributeName_t name, Descriptor other) {
        set(of, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other);
    }

    /* Gives the number of values that there are. */
    int64_t get(Descriptor of, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                void *values, int64_t most) {
        int64_t count = 0;
        if (ok()) note(cudnn.BackendGetAttribute(of, name, type, most, &count, values));
        return ok() ? count : 0;
    }

    Descriptor finalize(Descriptor descriptor) {
        if (ok()) note(cudnn.BackendFinalize(descriptor));
        return descriptor;
    }

  private:
    std::vector<Descriptor> all;
};

} // namespace
