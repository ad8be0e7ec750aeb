project('libcsv', 'c', default_options: ['c_std=gnu99', 'warning_level=0', 'werror=false'])
libcsv = declare_dependency(
  link_with: static_library('csv', 'libcsv.c'),
  include_directories: include_directories('.', is_system: true),
)
