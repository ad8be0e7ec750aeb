project('lua-cjson', 'c', default_options: ['c_std=gnu99', 'warning_level=0', 'werror=false'])
shared_module('cjson', 'lua_cjson.c', 'strbuf.c', 'fpconv.c',
  name_prefix: '',
  c_args: ['-DNDEBUG', '-fgnu89-inline', '-include', meson.current_source_dir() / 'for_luajit.h'],
  dependencies: dependency('luajit').partial_dependency(compile_args: true, includes: true),
  install: true,
  install_dir: get_option('libdir') / 'luatrain',
)
