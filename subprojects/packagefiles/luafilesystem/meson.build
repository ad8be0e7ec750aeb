project('luafilesystem', 'c', default_options: ['c_std=gnu99', 'warning_level=0', 'werror=false'])
shared_module('lfs', 'src/lfs.c',
  name_prefix: '',
  dependencies: dependency('luajit').partial_dependency(compile_args: true, includes: true),
  install: true,
  install_dir: get_option('libdir') / 'luatrain',
)
