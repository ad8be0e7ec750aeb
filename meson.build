project('luatrain', ['c', 'cpp'], # C++ only to call SentencePiece
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 1.0',
  default_options: ['c_std=c11', 'cpp_std=c++17', 'buildtype=release', 'warning_level=3'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DLUATRAIN_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wshadow', '-Wconversion', '-Wno-sign-conversion', '-Wstrict-prototypes',
    '-Wmissing-prototypes', '-Wvla', '-Wformat=2', '-Wundef',
  ),
  language: 'c',
)

root = include_directories('.', 'src')
libm = cc.find_library('m')
openmp = dependency('openmp')
luajit = dependency('luajit', include_type: 'system')

# Each folder adds its own files and libraries.
sources = []
dependencies = [libm, openmp, luajit]
subdir('kernels/cpu')
subdir('src')

# The program finds lua/ and recipes/ by relative paths, so a build or a prefix can be moved.
data_dir = get_option('datadir') / 'luatrain'
data_from_bin = run_command('realpath', '--canonicalize-missing', '--no-symlinks', '--relative-to',
  get_option('prefix') / get_option('bindir'), get_option('prefix') / data_dir,
  check: true,
).stdout().strip()
run_command('ln', '--symbolic', '--relative', '--force', '--no-target-directory',
  meson.project_source_root() / 'lua', meson.project_build_root() / 'lua',
  check: true,
)

executable('luatrain', sources,
  c_args: '-DLUATRAIN_DATA_FROM_BIN="@0@"'.format(data_from_bin),
  include_directories: root,
  dependencies: dependencies,
  link_whole: cpu_backend,
  export_dynamic: true, # Lua's C modules find the interpreter here
  install: true,
)
install_subdir('lua', install_dir: data_dir)
install_subdir('recipes', install_dir: data_dir)
