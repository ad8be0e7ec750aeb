# The modules' own sources, compiled for the CPU against stand-ins. It is never installed.
as_cpp = []
foreach source : cuda_sources + nccl_sources
  as_cpp += custom_target(input: source, output: '@PLAINNAME@.cpp', command: ['cp', '@INPUT@', '@OUTPUT@'])
endforeach

shared_library('emulator', as_cpp, 'cub.cpp', 'cublas.cpp', 'cublaslt.cpp', 'fibers.cpp', 'library.cpp',
  'limits.cpp', 'nccl.cpp', 'nvrtc.cpp', 'runtime.cpp', 'trace.cpp',
  has_cudnn ? ['cudnn.cpp', 'cudnn_graph.cpp', 'cudnn_limits.cpp'] : [],
  name_prefix: 'luatrain-',
  include_directories: root,
  cpp_args: [
    cuda_includes, '-include', meson.current_source_dir() / 'emulator.h',
    '-fno-strict-aliasing', '-fcf-protection=none', '-Wno-unknown-pragmas', '-Wno-maybe-uninitialized',
    '-DCUDNN_LIBRARY="luatrain-emulator.so"',
    # A 16-byte access to a misaligned address faults on a GPU.
    '-fsanitize=alignment', '-fsanitize-undefined-trap-on-error',
  ],
  link_args: '-Wl,-Bsymbolic',
  build_rpath: cuda_rpath, # for NVRTC
  gnu_symbol_visibility: 'hidden',
  override_options: 'optimization=2',
)

real_cudnn = cc.find_library('cudnn', dirs: cuda_folders, required: false)
if has_cudnn and real_cudnn.found() and cc.has_header_symbol('cudnn.h', 'CUDNN_ATTR_ENGINEHEUR_DEVICEPROP', args: cuda_includes)
  shared_module('cudnn-offline', 'cudnn_offline.cpp',
    name_prefix: 'luatrain-',
    cpp_args: cuda_includes,
    dependencies: real_cudnn,
    link_args: '-Wl,-soname,libcuda.so.1',
  )
endif
