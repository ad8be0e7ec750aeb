project('lyaml', 'c', default_options: ['c_std=gnu99', 'warning_level=0', 'werror=false'])
shared_module('yaml', 'ext/yaml/yaml.c', 'ext/yaml/emitter.c', 'ext/yaml/parser.c', 'ext/yaml/scanner.c',
  name_prefix: '',
  c_args: ['-DNDEBUG', '-DPACKAGE="lyaml"', '-DVERSION="6.2.8"'],
  dependencies: [
    dependency('luajit').partial_dependency(compile_args: true, includes: true),
    dependency('yaml-0.1'),
  ],
  install: true,
  install_dir: get_option('libdir') / 'luatrain',
)
install_subdir('lib/lyaml', install_dir: get_option('datadir') / 'luatrain/lua')
