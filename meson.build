project('luatrain', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 1.0',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=3'],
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

executable('luatrain', sources,
  include_directories: root,
  dependencies: dependencies,
  link_whole: cpu_backend,
  export_dynamic: true, # Lua's C modules find the interpreter here
  install: true,
)
install_subdir('lua', install_dir: get_option('datadir') / 'luatrain')
install_subdir('recipes', install_dir: get_option('datadir') / 'luatrain')
