# Two modules, which the program loads when it needs a GPU, and a second one.
cuda_sources = files(
  'attention.cu',
  'attention_plain.cu',
  'attention_tiled.cu',
  'fused.cu',
  'index.cu',
  'layers.cu',
  'map.cu',
  'matmul.cu',
  'optim.cu',
  'reduce.cu',
  'runtime.cu',
  'softmax.cu',
)
nccl_sources = files('nccl.cu')

cuda_home = fs.parent(fs.parent(run_command('realpath', nvcc.full_path(), check: true).stdout().strip()))
cuda_flags = [
  '-std=c++17', '-O3', '-I' + meson.project_source_root(), '-Xcompiler', '-fPIC,-fvisibility=hidden',
  '-Xptxas', '-warn-spills,-warn-lmem-usage' + (get_option('werror') ? ',-Werror' : ''),
]
architectures = get_option('gpu_architectures')
foreach number : architectures
  cuda_flags += ['-gencode', 'arch=compute_@0@,code=sm_@0@'.format(number)]
endforeach
cuda_flags += ['-gencode', 'arch=compute_@0@,code=compute_@0@'.format(architectures[-1])]

modules = {'cuda': [cuda_sources, ['-lcublas', '-lnvrtc']]}
if cc.has_header('nccl.h', args: '-I' + cuda_home / 'include')
  modules += {'nccl': [nccl_sources, '-lnccl']}
else
  warning('found no nccl.h, so a job can use only one GPU')
endif

cuda_links = {}
foreach name, parts : modules
  objects = []
  foreach source : parts[0]
    objects += custom_target(
      input: source,
      output: '@BASENAME@.o',
      depfile: '@BASENAME@.d',
      command: [nvcc, cuda_flags, header_flags, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
    )
  endforeach
  cuda_links += {name: [objects, parts[1]]}
endforeach
