project(
  'spdict',
  'c',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.3.0',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)

install_subdir(
  'spdict',
  install_dir: py.get_install_dir(),
  exclude_directories: [
    '_kernels',
    '__pycache__',
    '_coding/__pycache__',
    '_gpu/__pycache__',
    '_imaging/__pycache__',
    '_learning/__pycache__',
    '_learning/task/__pycache__',
    '_proximal/__pycache__',
    'distributed/__pycache__',
    'estimators/__pycache__',
    'matlab/__pycache__',
    'torch/__pycache__',
  ],
  exclude_files: ['cython_api.pyx'],
  install_tag: 'python-runtime',
)
subdir('spdict/_kernels')

py.extension_module(
  'cython_api',
  custom_target(
    input: 'spdict/cython_api.pyx', output: 'cython_api.c', depfile: 'cython_api.c.dep', command: cython,
  ),
  subdir: 'spdict',
  install: true,
)
