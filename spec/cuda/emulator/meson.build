# The modules' own sources, compiled for the CPU against stand-ins. It is never installed.
as_cpp = []
foreach source : cuda_sources + nccl_sources
  as_cpp += custom_target(input: source, output: '@PLAINNAME@.cpp', command: ['cp', '@INPUT@', '@OUTPUT@'])
endforeach

shared_library('emulator', as_cpp, 'cublas.cpp', 'fibers.cpp', 'library.cpp', 'limits.cpp',
  'nccl.cpp', 'nvrtc.cpp', 'runtime.cpp',
  name_prefix: 'luatrain-',
  include_directories: root,
  cpp_args: [
    cuda_includes, '-include', meson.current_source_dir() / 'emulator.h',
    '-fno-strict-aliasing', '-fcf-protection=none', '-Wno-unknown-pragmas', '-Wno-maybe-uninitialized',
    # A 16-byte access to a misaligned address faults on a GPU.
    '-fsanitize=alignment', '-fsanitize-undefined-trap-on-error',
  ],
  link_args: '-Wl,-Bsymbolic',
  build_rpath: cuda_rpath, # for NVRTC
  gnu_symbol_visibility: 'hidden',
  override_options: 'optimization=2',
)
